"""Tunes a program: profiles it, searches its hot functions, and keeps what wins."""

import dataclasses
import logging
import pathlib
import shutil
from collections.abc import Mapping

from compiler_opt.base import errors, files
from compiler_opt.clang import module, parking, policies, toolchain
from compiler_opt.formats import policy_files, pretrained, results, tuning_files
from compiler_opt.measure import (
    comparison,
    costs,
    counting,
    profiles,
    verdict,
    workspace,
)
from compiler_opt.runs import folders
from compiler_opt.schema import numberings
from compiler_opt.tune import search

_log = logging.getLogger(__name__)

Plans = dict[tuning_files.Key, tuning_files.Plan]


@dataclasses.dataclass(frozen=True)
class TuningRequest:
    """What the user asked for.

    Attributes:
        commands: Their build and their workload.
        root: The run's folder.
        profile: Their own, if they have one.
        start: The policy to start from, if any.
        guided: Whether the pretrained policy proposes plans, unless `start` does.
        names: The functions that may be tuned.
        max_seconds: For the search, over all the times that it is resumed.
        max_trials: Likewise.
        workers: How many trials run at once.
        rounds: How often each build is timed.
    """

    commands: workspace.Commands
    root: pathlib.Path
    profile: pathlib.Path | None
    start: policies.Policy | None
    guided: bool
    names: policies.Names
    max_seconds: float
    max_trials: float
    workers: int
    rounds: int


def tune(
    request: TuningRequest, clang: toolchain.Clang, plugin: pathlib.Path
) -> results.Metrics:
    """Returns what is in the run's result.json."""
    if request.profile:
        profiles.check(request.profile, clang)
    # Plans hold only with the profile that they were found with.
    given = request.profile or (request.start and request.start.profile)
    run = folders.TuningFolder(request.root)
    settings = {
        "--build": request.commands.build,
        "--run": request.commands.run,
        "--profile": tuning_files.checksum(given) if given else None,
        "--only_functions": list(request.names.only),
        "--skip_functions": list(request.names.skip),
        "LLVM": clang.release,
    }
    with run.taken(), workspace.opened(request.commands, clang) as space:
        done = tuning_files.SearchState.resume(run, settings)
        if done.trials:
            _log.info("Resuming after %d trials.", done.trials)
        if not run.profile.exists():
            made = given or space.folder / "new.profdata"
            if not given:
                profiles.make(space, policies.HEURISTIC.install(clang, plugin), made)
            done.save(run)  # First, so that the folder is known to be ours.
            with files.replacing(run.profile) as copy:
                shutil.copyfile(made, copy)
        profiles.check(run.profile, clang)
        tuner = _Tuner(request, run, space, plugin)
        try:
            baseline, searched = tuner.search(done)
        except module.ModuleError as error:
            raise errors.UserError(f"{error} The same command resumes.") from error
        plans, metrics = tuner.confirm(baseline, done.plans)
        metrics = {"verdict": _sentence(plans, done, metrics), **metrics, **searched}
        metrics["tuned_functions"] = len(plans)
        results.COMPARISON.write(run.result, metrics)
        tuning_files.write(tuner.tuning(plans))
    return metrics


class _Tuner:
    def __init__(
        self,
        request: TuningRequest,
        run: folders.TuningFolder,
        space: workspace.Workspace,
        plugin: pathlib.Path,
    ) -> None:
        self._request = request
        self._run = run
        self._space = space
        self._plugin = plugin
        self._flags = policies.profile_flags(profiles.copy_into(space, run.profile))
        self._checksum = tuning_files.checksum(run.profile)

    def tuning(self, plans: Plans) -> tuning_files.Tuning:
        release = self._space.clang.release
        return tuning_files.Tuning(self._run.root, release, plans, self._checksum)

    def search(
        self, done: tuning_files.SearchState
    ) -> tuple[comparison.Baseline, results.Metrics]:
        """Makes the default build, and searches in its compilers."""
        request, space = self._request, self._space
        start = request.start or policies.HEURISTIC
        saved, acts_on = self._guide()
        policy = policies.Policy(saved, names=request.names)
        with parking.serving() as lot:
            default = space.build(
                "default",
                policy.install(space.clang, self._plugin),
                self._flags,
                environment=lot.environment,
            )
            total = costs.profiled_total(f.named_results for f in default.functions)
            self._check_hot(lot, total)
            baseline = comparison.Baseline(space, default)
            earlier = start.tuning.plans if start.tuning else {}
            climbers = search.start(
                lot.functions,
                {**earlier, **done.plans},
                acts_on=acts_on,
                workers=request.workers,
            )
            search.calibrate(climbers, baseline.counts or {})
            _log.info(
                "Searching %d hot function(s), which have %.0f%% of the cost.",
                len(climbers),
                100 * min(1, sum(c.default.cost for c in climbers) / total),
            )
            searching = search.Search(climbers, done, total)
            limits = request.max_seconds, request.max_trials
            searching.run(*limits, request.workers, lambda: done.save(self._run))
        return baseline, {
            "trials": done.trials,
            "search_seconds": done.seconds,
            "hot_functions": len(climbers),
            "predicted_cost_ratio": searching.cost_ratio,
            "history": done.history,
        }

    def _guide(self) -> tuple[policy_files.SavedPolicy | None, str | None]:
        """Returns the policy for the parked compilers, and what it acts on."""
        start = self._request.start
        if start and not start.tuning:
            saved = start.saved
            return saved, saved.acts_on if saved else policy_files.EVICTIONS
        if not self._request.guided:
            return None, None
        bundled, target = policy_files.find(pretrained.POLICY), self._space.clang.target
        if bundled.numbering.is_for_another_target(numberings.Numbering(target)):
            _log.info("No policy is bundled for %s, so none guides the search.", target)
            return None, None
        return bundled, bundled.acts_on

    def confirm(
        self, baseline: comparison.Baseline, plans: Plans
    ) -> tuple[Plans, results.Metrics]:
        """Returns the plans that win, and the measurements of the last build."""
        built, counts = self._build(baseline, plans)
        if counts and baseline.counts:
            winners = _winners(plans, baseline.counts, counts)
            if winners != plans:
                lost = len(plans) - len(winners)
                _log.info("Dropping %d function(s) that did not gain.", lost)
                plans = winners
                built, counts = self._build(baseline, plans)
        metrics = baseline.compare_counts(built, counts)
        if not metrics["same_output"]:
            raise errors.UserError(
                "the tuned build prints something other than the default build, so "
                "nothing is kept. Check the program for undefined behaviour, such as "
                "an uninitialised variable, with -fsanitize=undefined or memory."
            )
        metrics |= baseline.compare_times(built, self._request.rounds)
        if metrics["uncounted"]:
            wins = verdict.time_direction(metrics) <= 0
        else:
            wins = verdict.instructions_direction(metrics) < 0
        return plans if wins else {}, metrics

    def _build(
        self, baseline: comparison.Baseline, plans: Plans
    ) -> tuple[workspace.Variant, counting.Counts | None]:
        if not plans:
            return baseline.default, baseline.counts
        space = self._space
        policy = policies.Policy(None, self.tuning(plans))
        made = policy.install(space.clang, self._plugin, space.folder / "bundle")
        built = space.build("tuned", made, self._flags)
        return built, baseline.count(built)

    def _check_hot(self, lot: parking.Lot, total_cost: float) -> None:
        if not total_cost:
            raise errors.UserError(
                f"{self._request.profile or self._run.profile} has counts for no "
                "function of the build. It must be of the same sources and flags, and "
                "--run must execute code that was compiled with optimisation."
            )
        names = self._request.names
        if (names.only or names.skip) and not lot.functions:
            raise errors.UserError(
                "--only_functions and --skip_functions leave no function that --run "
                "executes. Check the names, and that the functions are not inlined."
            )


def _winners(
    plans: Plans,
    before: Mapping[str, counting.Count],
    after: Mapping[str, counting.Count],
) -> Plans:
    def wins(name: str) -> bool:
        # A stripped program's functions have no names, and only its total can tell.
        if name not in before or name not in after:
            return not any(known in before for known, _ in plans)
        default, tuned = before[name], after[name]
        return tuned.cost < default.cost and tuned.instructions <= default.instructions

    return {key: plan for key, plan in plans.items() if wins(key[0])}


def _sentence(
    plans: Plans, done: tuning_files.SearchState, metrics: results.Metrics
) -> str:
    if not plans:
        return (
            f"In {done.trials:,} trials, tune found no build that is measurably leaner "
            "than clang's own with the profile."
        )
    unconfirmed = " The gain is only predicted." * bool(
        metrics["uncounted"] and not verdict.time_direction(metrics)
    )
    return (
        f"Tuned {len(plans)} function(s) in {done.trials:,} trials. "
        f"{verdict.sentence(metrics)}{unconfirmed}"
    )
