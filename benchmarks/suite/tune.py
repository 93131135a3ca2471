"""Tunes the suite's test programs, and measures each on an input that it has not seen.

    python -m benchmarks.suite.tune --root_dir=runs/suite

The measured build is made under -verify-machineinstrs, and its baseline has the same
profile. If it is stopped, the same command resumes. It needs valgrind.
"""

import math
import pathlib

from absl import flags

from benchmarks.suite import programs, summary
from compiler_opt.base import workers
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import policies
from compiler_opt.formats import results
from compiler_opt.measure import comparison, timing, workspace
from compiler_opt.runs import folders
from compiler_opt.tune import tuning
from scripts import launching

_ROOT = flags.DEFINE_string("root_dir", "runs/suite", "Gets a folder a program.")
_SECONDS = flags.DEFINE_float("max_seconds", 180, "Of search, for each program.")
_ROUNDS = flags.DEFINE_integer("rounds", 40, "How often each build is timed.")

_VERIFY = ("-mllvm", "-verify-machineinstrs")


def _tune_and_measure(
    program: programs.Program, compiler: compiler_lib.Compiler, root: pathlib.Path
) -> results.Metrics:
    assert compiler.plugin
    request = tuning.TuningRequest(
        commands=program.commands("profile"),
        root=root,
        profile=None,
        start=None,
        guided=True,
        names=policies.Names(),
        max_seconds=_SECONDS.value,
        max_trials=math.inf,
        workers=workers.default_count(),
        effort=timing.Effort(timing.MIN_ROUNDS),
    )
    if not (result := folders.TuningFolder(root).result).exists():
        tuning.tune(request, compiler.clang, compiler.plugin)
    tuned = results.COMPARISON.read(result)
    policy = policies.load(str(root))
    with workspace.opened(program.commands("measure"), compiler.clang) as space:
        baseline, built = comparison.build_both(
            space, compiler.plugin, policy, policy.profile, _VERIFY
        )
        metrics = baseline.compare_counts(built)
        program.check(metrics)
        metrics |= baseline.compare_times(built, timing.Effort(_ROUNDS.value))
    print(
        f"{program.name}: {tuned['trials']:,} trials, {tuned['tuned_functions']} "
        f"functions kept, cost {tuned['predicted_cost_ratio']:.4f}; instructions "
        f"{tuned['instructions_ratio']:.4f} on the input that was tuned on, and "
        f"{metrics['instructions_ratio']:.4f} on the other.",
        flush=True,
    )
    return metrics


def main(_: list[str]) -> None:
    compiler, measured = compiler_lib.find(None, [], 600), {}
    for program in programs.load(["test"]):
        root = pathlib.Path(_ROOT.value, program.name)
        path = root.with_suffix(".json")
        if not path.exists():
            results.COMPARISON.write(path, _tune_and_measure(program, compiler, root))
        measured[program.name] = results.COMPARISON.read(path)
    print(summary.table(measured))


if __name__ == "__main__":
    launching.run(main)
