"""Compares ways of searching, on the suite's validation programs.

    python -m benchmarks.search_styles --seconds=15

Each way gets the same time on the input to profile on. Its plans are then built, and
counted on the other input. Nothing is dropped in between, as `tune` would.
"""

import dataclasses
import pathlib

from absl import flags

from benchmarks.suite import programs
from compiler_opt.base import errors
from compiler_opt.driver import costs, policies, ratios, tables, workers
from compiler_opt.llvm import compiler as compiler_lib
from compiler_opt.llvm import parking, toolchain
from compiler_opt.programs import counting, moves, profiles, search, workspace
from compiler_opt.runtime import tuning_files
from scripts import launching

_USED = moves.Style()
_ONE_KIND = dataclasses.replace(_USED, weights=0, priorities=0, choices=0, prologues=0)
_STYLES = {
    "tune": _USED,
    "weights": dataclasses.replace(_ONE_KIND, weights=1),
    "priorities": dataclasses.replace(_ONE_KIND, priorities=1),
    "decisions": dataclasses.replace(_ONE_KIND, choices=1),
    "no_prologues": dataclasses.replace(_USED, prologues=0),
    "small_edits": dataclasses.replace(_USED, edits=2, step=2),
    "even_time": dataclasses.replace(_USED, by_gain=False),
    "greedy": dataclasses.replace(_USED, temperature=0),
}

_CHOSEN = flags.DEFINE_list("styles", list(_STYLES), "The ways to compare.")
_SECONDS = flags.DEFINE_float("seconds", 15, "For each way and program.")


def _try_styles(
    program: programs.Program, clang: toolchain.Clang, plugin: pathlib.Path
) -> dict[str, tuple[float, float]]:
    """Returns each way's predicted cost ratio, and its measured instruction ratio."""
    found, cores = {}, workers.default_count()
    heuristic = policies.HEURISTIC.install(clang, plugin)
    commands = program.commands("profile")
    with workspace.opened(commands, clang) as space, parking.serving() as lot:
        profiles.make(space, heuristic, profile := space.folder / "profile.profdata")
        guided = policies.profile_flags(profile)
        parks = policies.Policy(None).install(clang, plugin)
        default = space.build("default", parks, guided, environment=lot.environment)
        total = costs.profiled_total(f.named_results for f in default.functions)
        profiled = counting.count(space, default, 1)
        space.commands = program.commands("measure")
        before = counting.total(counting.count(space, default, 1).values())
        for name in _CHOSEN.value:
            climbers = search.start(lot.functions, {}, False, cores)
            search.calibrate(climbers, profiled)
            done = search.Progress()
            searching = search.Search(climbers, done, total, _STYLES[name])
            searching.run(_SECONDS.value, cores, lambda _: None)
            tuning = tuning_files.Tuning(space.folder, clang.release, done.plans, "")
            made = policies.Policy(None, tuning).write(
                space.folder / "bundle", clang, plugin
            )
            counts = counting.count(space, space.build(name, made, guided), 1)
            after = counting.total(counts.values())
            measured = after.instructions / before.instructions
            found[name] = searching.cost_ratio, measured
            print(
                f"{program.name}, {name}: {done.trials:,} trials, cost "
                f"{searching.cost_ratio:.4f} predicted and "
                f"{after.cost / before.cost:.4f} measured, instructions {measured:.4f}",
                flush=True,
            )
    return found


def main(_: list[str]) -> None:
    if not set(_CHOSEN.value) <= set(_STYLES):
        raise errors.UserError(f"--styles takes {', '.join(_STYLES)}.")
    compiler = compiler_lib.find(None, [], 600)
    assert compiler.plugin
    results = [
        _try_styles(program, compiler.clang, compiler.plugin)
        for program in programs.load(["validation"])
    ]
    rows = [["", "predicted cost", "instructions", "the worst"]]
    for name in _CHOSEN.value:
        predicted, measured = zip(*(found[name] for found in results), strict=True)
        values = ratios.geomean(predicted), ratios.geomean(measured), max(measured)
        rows.append([name, *(f"{value:.4f}" for value in values)])
    print(tables.aligned(rows))


if __name__ == "__main__":
    launching.run(main)
