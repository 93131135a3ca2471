"""Builds a program by default and with a policy, and measures both."""

import logging
import pathlib
from collections.abc import Sequence

from compiler_opt.driver import policies
from compiler_opt.llvm import toolchain
from compiler_opt.programs import contest, profiles, verdict, workspace

_log = logging.getLogger(__name__)


def build_both(
    space: workspace.Workspace,
    plugin: pathlib.Path,
    policy: policies.Policy,
    profile: pathlib.Path | None,
    further_flags: Sequence[str] = (),
) -> tuple[contest.Baseline, workspace.Variant]:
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
    baseline = contest.Baseline(space, default)
    return baseline, space.build("policy's", ours, [*flags, *further_flags])


def compare(
    commands: workspace.Commands,
    clang: toolchain.Clang,
    plugin: pathlib.Path,
    policy: policies.Policy,
    profile: pathlib.Path | None,
    rounds: int,
) -> contest.Metrics:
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
