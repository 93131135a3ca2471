"""Measures two builds of a program. docs/measuring.md lists the fields."""

import functools
import logging
import pathlib
from collections.abc import Mapping, Sequence

from compiler_opt.base import errors, symbols
from compiler_opt.clang import policies, toolchain
from compiler_opt.formats.results import Metrics
from compiler_opt.measure import costs, counting, profiles, timing, verdict, workspace

_log = logging.getLogger(__name__)


class Baseline:
    """The default build, which other builds are measured against.

    Making one runs the workload, and checks that it prints the same each time.
    """

    def __init__(self, space: workspace.Workspace, default: workspace.Variant) -> None:
        self.space = space
        self.default = default
        self._first = space.run(default)
        self._check_again(space.run(default), default)
        # Why there are no counts, if there are none.
        self.uncounted: str | None = None

    @functools.cached_property
    def counts(self) -> counting.Counts | None:
        counts = self.count(self.default)
        built = {counting.stable_name(f.name) for f in self.default.functions}
        # The tests of a configure script have a main too.
        if counts and len(built) > 1 and not (built - {"main"}) & set(counts):
            _log.warning(
                "--run executes no function that --build compiled with our flags, "
                "unless it is main or the program is stripped. Check that it runs the "
                "new build, as ./program, and that the build obeys $CFLAGS."
            )
        return counts

    def count(self, variant: workspace.Variant) -> counting.Counts | None:
        if self.uncounted:
            return None
        _log.info("Counting what the %s build executes.", variant.name)
        try:
            return counting.count(self.space, variant, self._first.result.cpu_seconds)
        except counting.UncountableError as error:
            self.uncounted = str(error)
            _log.warning("%s, so only the time is measured.", error)
            return None

    def agrees_with(self, other: workspace.Variant) -> bool:
        return self.space.run(other).printed == self._first.printed

    def compare_counts(
        self, other: workspace.Variant, after: counting.Counts | None
    ) -> Metrics:
        """Returns all but the times. `after` is the `count` of `other`."""
        before = self.counts
        # Threads, addresses and seeds make some programs' counts vary.
        again = self._recount if before and after else None
        metrics: Metrics = {
            "same_output": self.agrees_with(other),
            "prints_nothing": self._first.is_silent,
            "uncounted": self.uncounted,
            **costs.plans_applied(f.named_results for f in other.functions),
            "functions": [],
        }
        if not (before and after and again):
            return metrics | {f"{n}_ratio": None for n in counting.Count._fields}
        sums = [counting.total(c.values()) for c in (before, after, again)]
        for name, default, policy, _ in zip(counting.Count._fields, *sums, strict=True):
            metrics |= {
                f"default_{name}": default,
                f"policy_{name}": policy,
                f"{name}_ratio": policy / default,
            }
        metrics["control_instructions_ratio"] = sums[2][0] / sums[0][0]
        metrics["functions"] = self._changes(before, after)
        return metrics

    def compare_times(self, other: workspace.Variant, rounds: int) -> Metrics:
        def timer(variant: workspace.Variant, is_default: bool) -> float:
            done = self.space.run(variant)
            if is_default:
                self._check_again(done, variant)
            return done.result.cpu_seconds

        return timing.measure(
            default=lambda: timer(self.default, True),
            policy=lambda: timer(other, False),
            control=lambda: timer(self._control, True),
            rounds=rounds,
        )

    @functools.cached_property
    def _control(self) -> workspace.Variant:
        return self.space.copy(self.default)

    @functools.cached_property
    def _recount(self) -> counting.Counts | None:
        return self.count(self._control)

    def _check_again(
        self, done: workspace.Execution, variant: workspace.Variant
    ) -> None:
        if done.printed != self._first.printed:
            raise errors.UserError(
                f"--run prints something different each time, with the same "
                f"{variant.name} build, so two builds cannot be checked against each "
                "other. Fix its seeds, and send timings to standard error or filter "
                "them out."
            )

    def _changes(
        self, before: Mapping[str, counting.Count], after: Mapping[str, counting.Count]
    ) -> list[Metrics]:
        """Lists the functions whose counts differ, the largest change first."""
        nothing = counting.Count()
        pairs = {
            name: (before.get(name, nothing), after.get(name, nothing))
            for name in sorted({*before, *after})
            if before.get(name) != after.get(name)
        }
        names = sorted(pairs, key=lambda n: -abs(pairs[n][1][0] - pairs[n][0][0]))
        readable = symbols.demangled(names, self.space.clang.folder)
        return [
            {"function": name, "name": readable[name]}
            | {
                f"{side}_{field}": value
                for side, count in zip(("default", "policy"), pairs[name], strict=True)
                for field, value in count._asdict().items()
            }
            for name in names
        ]


def build_both(
    space: workspace.Workspace,
    plugin: pathlib.Path,
    policy: policies.Policy,
    profile: pathlib.Path | None,
    further_flags: Sequence[str] = (),
) -> tuple[Baseline, workspace.Variant]:
    """`further_flags` are for the policy's build alone."""
    ours = policy.install(space.clang, plugin)
    flags = []
    if profile:
        flags = policies.profile_flags(profiles.copy_into(space, profile))
    default = space.build(
        "default", policies.HEURISTIC.install(space.clang, plugin), flags
    )
    if profile and not any(f.results.get("entry_count") for f in default.functions):
        _log.warning(
            "%s has counts for no function of this build. Make it from the same "
            "sources, at the same paths and with the same flags.",
            profile,
        )
    baseline = Baseline(space, default)
    return baseline, space.build("policy's", ours, [*flags, *further_flags])


def compare(
    commands: workspace.Commands,
    clang: toolchain.Clang,
    plugin: pathlib.Path,
    policy: policies.Policy,
    profile: pathlib.Path | None,
    rounds: int,
) -> Metrics:
    if profile:
        profiles.check(profile, clang)
    profile = profile or policy.profile
    with workspace.opened(commands, clang) as space:
        baseline, built = build_both(space, plugin, policy, profile)
        metrics = baseline.compare_counts(built, baseline.count(built))
        metrics |= baseline.compare_times(built, rounds)
    return {
        "verdict": verdict.sentence(metrics),
        "policy": policy.identity,
        "profiled": bool(profile),
        **metrics,
    }
