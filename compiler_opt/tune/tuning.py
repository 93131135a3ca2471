"""Tunes a program: profiles it, searches its hot functions, and keeps what wins."""

import dataclasses
import logging
import pathlib
from collections.abc import Callable, Collection, Mapping

from compiler_opt.base import errors, hashing
from compiler_opt.clang import module, parking, policies, toolchain
from compiler_opt.formats import policy_files, pretrained, results, tuning_files
from compiler_opt.measure import (
    comparison,
    costs,
    counting,
    profiles,
    source_names,
    timing,
    verdict,
    workspace,
)
from compiler_opt.runs import folders
from compiler_opt.schema import numberings
from compiler_opt.tune import profiling, refreshing, search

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
        effort: How long each build is timed.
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
    effort: timing.Effort


def tune(
    request: TuningRequest, clang: toolchain.Clang, plugin: pathlib.Path
) -> results.Metrics:
    """Returns what is in the run's result.json."""
    if request.profile:
        profiles.check(request.profile, clang)
    run = folders.TuningFolder(request.root)
    settings = {
        "--build": request.commands.build,
        "--run": request.commands.run,
        "--only_functions": list(request.names.only),
        "--skip_functions": list(request.names.skip),
    }
    with run.taken(), workspace.opened(request.commands, clang) as space:
        done = tuning_files.SearchState.resume(run, settings)
        earlier = refreshing.earlier_plans(run)
        done.plans = {**earlier, **done.plans}
        # Plans hold only with the profile that they were found with.
        given = request.profile or (request.start.profile if request.start else None)
        guide = profiling.prepare(space, plugin, run, done, given)
        tuner = _Tuner(request, space, plugin, guide, earlier)
        try:
            baseline, searched = tuner.search(done, lambda: done.save(run))
        except module.ModuleError as error:
            raise errors.UserError(f"{error} The same command resumes.") from error
        plans, metrics = tuner.confirm(baseline, done.plans)
        baseline.warn(
            *verdict.worse_than_plain(metrics, "policy" if plans else "default")
        )
        metrics = {"verdict": _sentence(plans, done, metrics), **metrics, **searched}
        metrics |= {"tuned_functions": len(plans), "warnings": baseline.warnings}
        if earlier:
            metrics["earlier_plans"] = refreshing.tally(earlier, plans, done)
        tuning_files.write(tuner.tuning(plans))
        results.COMPARISON.write(run.result, metrics)
        done.settled = ()
        done.save(run)
    return metrics


class _Tuner:
    def __init__(
        self,
        request: TuningRequest,
        space: workspace.Workspace,
        plugin: pathlib.Path,
        guide: profiling.Profiled,
        earlier: Collection[tuning_files.Key],
    ) -> None:
        self._request, self._space, self._plugin = request, space, plugin
        self._profiled, self._earlier = guide, earlier
        self._flags = policies.profile_flags(profiles.copy_into(space, guide.profile))
        self._places: set[tuning_files.Place] = set()

    def tuning(self, plans: Plans) -> tuning_files.Tuning:
        names, profiled = {name for name, _ in plans}, self._profiled
        places = sorted(place for place in self._places if place[0] in names)
        files = {*profiled.files, *(file for _, _, file in places)}
        return tuning_files.Tuning(
            folder=self._request.root,
            llvm_version=self._space.clang.release,
            plans=plans,
            profile_checksum=hashing.of_file(profiled.profile),
            sources=source_names.needed(profiled.sources, files),
            places=places,
        )

    def search(
        self, done: tuning_files.SearchState, save: Callable[[], None]
    ) -> tuple[comparison.Baseline, results.Metrics]:
        """Makes the default build, and searches in its compilers."""
        request, space, profiled = self._request, self._space, self._profiled
        start = request.start or policies.HEURISTIC
        saved, acts_on = self._guide()
        policy = policies.Policy(saved, names=request.names, sources=profiled.sources)
        with parking.serving() as lot:
            default = space.build(
                "default",
                policy.install(space.clang, self._plugin, space.folder / "bundle"),
                self._flags,
                environment=lot.environment,
            )
            self._places = {f.place for f in default.functions if f.place}
            total = costs.profiled_total(f.named_results for f in default.functions)
            self._check_hot(lot, total)
            baseline = comparison.Baseline(
                space, default, profiled.plain, profiled.is_fresh
            )
            baseline.warn(*comparison.shortfalls(policy, default))
            others = start.tuning.plans if start.tuning else {}
            climbers = search.start(
                lot.functions,
                {**others, **done.plans},
                acts_on=acts_on,
                workers=request.workers,
            )
            search.calibrate(climbers, baseline.counts or {})
            refreshing.begin(done, climbers, self._earlier, self._keys())
            live = [climber for climber in climbers if not climber.is_settled]
            _log.info(
                "Searching %d hot function(s), which have %.0f%% of the cost.",
                len(live),
                100 * min(1, sum(c.default.cost for c in live) / total),
            )
            searching = search.Search(climbers, done, total)
            searching.run(
                request.max_seconds, request.max_trials, request.workers, save
            )
        return baseline, {
            "trials": done.trials,
            "search_seconds": done.seconds,
            "hot_functions": len(climbers),
            "predicted_cost_ratio": searching.cost_ratio,
            "history": done.history,
        }

    def _keys(self) -> set[tuning_files.Key]:
        """Those of the functions in the build."""
        return {(name, fingerprint) for name, fingerprint, _ in self._places}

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
        plans = {key: plans[key] for key in plans.keys() & self._keys()}
        built = self._build(baseline, plans)
        if baseline.counts and (counts := baseline.counts_of(built)):
            winners = _winners(plans, baseline.counts, counts)
            if winners != plans:
                lost = len(plans) - len(winners)
                _log.info("Dropping %d function(s) that did not gain.", lost)
                plans = winners
                built = self._build(baseline, plans)
        metrics = baseline.compare_counts(built)
        if not metrics["same_output"]:
            raise errors.UserError(
                "the tuned build prints something other than the default build, so "
                "nothing is kept. Check the program for undefined behaviour, such as "
                "an uninitialised variable, with -fsanitize=undefined or memory."
            )
        metrics |= baseline.compare_times(built, self._request.effort)
        if metrics["uncounted"]:
            wins = timing.direction(metrics) <= 0
        else:
            # An earlier plan is not given up because the program has grown around it.
            keeps = any(key in plans for key in self._earlier)
            wins = verdict.instructions_direction(metrics) < keeps
        return plans if wins else {}, metrics

    def _build(self, baseline: comparison.Baseline, plans: Plans) -> workspace.Variant:
        if not plans:
            return baseline.default
        space = self._space
        policy = policies.Policy(None, self.tuning(plans))
        made = policy.install(space.clang, self._plugin, space.folder / "bundle")
        return space.build("tuned", made, self._flags)

    def _check_hot(self, lot: parking.Lot, total_cost: float) -> None:
        if not total_cost:
            raise errors.UserError(
                f"{self._request.profile or self._profiled.profile} has counts for no "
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
        metrics["uncounted"] and not timing.direction(metrics)
    )
    # As in the counts that follow it, namesakes are one function.
    names = {name for name, _ in plans}
    several = f", with {len(plans)} plans," * (len(plans) > len(names))
    return (
        f"Tuned {len(names)} function(s){several} in {done.trials:,} trials. "
        f"{verdict.sentence(metrics)}{unconfirmed}"
    )
