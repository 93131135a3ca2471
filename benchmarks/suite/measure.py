"""Measures a policy on the suite, without a profile and with one.

    python -m benchmarks.suite.measure --policy_path=pretrained

A profile is made on one input, and everything is measured on another. It also shows
how well the cost and the regalloc score predict each function's change in
instructions. It needs valgrind.
"""

import collections
import contextlib
import dataclasses
import math
import pathlib
from concurrent import futures

import numpy as np
from absl import flags

from benchmarks.suite import programs, summary
from compiler_opt.base import files, workers
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import policies
from compiler_opt.formats import results
from compiler_opt.measure import comparison, counting, profiles, timing, workspace
from scripts import launching

_POLICY = flags.DEFINE_string("policy_path", "pretrained", "The policy.")
_ROUNDS = flags.DEFINE_integer("rounds", 20, "How often each build is timed.")
_OUTPUT = flags.DEFINE_string("output", None, "A JSON file for all the measurements.")

_WAYS = ("Without a profile", "With a profile")
# A function is judged if it has this share of its program's instructions, and they
# change by this share of themselves.
_HOT, _CHANGED = 0.005, 0.001


@dataclasses.dataclass(frozen=True)
class _Counted:
    baseline: comparison.Baseline
    built: workspace.Variant
    metrics: results.Metrics

    def changes(self) -> list[list[float]]:
        """Returns the rows that `summary.prediction` takes."""
        before, after = (
            {counting.stable_name(f.name): f.results for f in variant.functions}
            for variant in (self.baseline.default, self.built)
        )
        rows = []
        for row in self.metrics["functions"]:
            name, count = row["function"], row["default_instructions"]
            if name in before and count > _HOT * self.metrics["default_instructions"]:
                pairs = [(count, row["policy_instructions"])]
                pairs += [(before[name][n], after[name][n]) for n in ("cost", "score")]
                rows.append([math.log(new / old) if old else 0 for old, new in pairs])
        return [row for row in rows if abs(row[0]) > _CHANGED]


def _count(
    program: programs.Program,
    space: workspace.Workspace,
    plugin: pathlib.Path,
    policy: policies.Policy,
) -> list[_Counted]:
    profile = space.folder / "made.profdata"
    profiles.make(space, policies.HEURISTIC.install(space.clang, plugin), profile)
    space.commands = program.commands("measure")
    found = []
    for guide in (None, profile):
        baseline, built = comparison.build_both(space, plugin, policy, guide)
        metrics = baseline.compare_counts(built)
        program.check(metrics)
        found.append(_Counted(baseline, built, metrics))
    print(f"Counted {program.name}.", flush=True)
    return found


def main(_: list[str]) -> None:
    policy = policies.load(_POLICY.value)
    compiler = compiler_lib.find(None, [], 600)
    assert compiler.plugin
    chosen = programs.load()
    with (
        futures.ThreadPoolExecutor(workers.default_count()) as pool,
        contextlib.ExitStack() as stack,
    ):
        started = []
        for program in chosen:
            opened = workspace.opened(program.commands("profile"), compiler.clang)
            space = stack.enter_context(opened)
            started.append(pool.submit(_count, program, space, compiler.plugin, policy))
        counted = [future.result() for future in started]
        # Only now, when nothing else runs.
        measured: dict[str, dict[str, results.Metrics]] = collections.defaultdict(dict)
        for program, ways in zip(chosen, counted, strict=True):
            for way, one in zip(_WAYS, ways, strict=True):
                times = one.baseline.compare_times(
                    one.built, timing.Effort(_ROUNDS.value)
                )
                measured[way][f"{program.name} ({program.split})"] = one.metrics | times
    if _OUTPUT.value:
        files.write_json(pathlib.Path(_OUTPUT.value), measured)
    for place, way in enumerate(_WAYS):
        changes = [row for ways in counted for row in ways[place].changes()]
        print(f"\n{way}.", summary.table(measured[way]), sep="\n")
        if len(changes) > 2:
            print("", summary.prediction(np.array(changes)), sep="\n")


if __name__ == "__main__":
    launching.run(main)
