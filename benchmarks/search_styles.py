"""Compares ways of searching, on the suite's validation programs.

    python -m benchmarks.search_styles --seconds=15

Each way gets the same time on the input to profile on. Its plans are then built, and
counted on the other input. Nothing is dropped in between, as `tune` would. The last
columns have the share of the unguided search's trials after which a way has its gain.
"""

import dataclasses
import math
import pathlib
import statistics

from absl import flags

from benchmarks.suite import programs
from compiler_opt.base import errors, workers
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import parking, policies, toolchain
from compiler_opt.formats import policy_files, tuning_files
from compiler_opt.measure import costs, counting, profiles, ratios, tables, workspace
from compiler_opt.tune import moves, search
from scripts import launching

_USED = moves.Style()
_ONE_KIND = dataclasses.replace(_USED, weights=0, priorities=0, choices=0, prologues=0)
_STYLES = {
    "tune": _USED,
    "unguided": _USED,
    "only_start": dataclasses.replace(_USED, proposals=0),
    "weights": dataclasses.replace(_ONE_KIND, weights=1),
    "priorities": dataclasses.replace(_ONE_KIND, priorities=1),
    "decisions": dataclasses.replace(_ONE_KIND, choices=1),
    "no_prologues": dataclasses.replace(_USED, prologues=0),
    "small_edits": dataclasses.replace(_USED, edits=2, step=2),
    "even_time": dataclasses.replace(_USED, by_gain=False),
    "greedy": dataclasses.replace(_USED, temperature=0),
}

_CHOSEN = flags.DEFINE_list("styles", list(_STYLES), "The ways to compare.")
_POLICY = flags.DEFINE_string("policy_path", "pretrained", "The range policy to guide.")
_SECONDS = flags.DEFINE_float("seconds", 15, "For each way and program.")


@dataclasses.dataclass(frozen=True)
class _Found:
    done: tuning_files.SearchState
    predicted_cost: float
    instructions: float

    def share_of_trials(self, other: "_Found") -> float:
        """Counts the other's trials only up to its last gain."""
        trials, goal = other.done.history[-1]
        reached = (n for n, ratio in self.done.history if ratio <= goal)
        return next(reached, math.inf) / trials


def _try_styles(
    program: programs.Program, clang: toolchain.Clang, plugin: pathlib.Path
) -> dict[str, _Found]:
    found, cores = {}, workers.default_count()
    heuristic = policies.HEURISTIC.install(clang, plugin)
    commands = program.commands("profile")
    with workspace.opened(commands, clang) as space, parking.serving() as lot:
        profiles.make(space, heuristic, profile := space.folder / "profile.profdata")
        guided = policies.profile_flags(profile)
        parks = policies.load(_POLICY.value).install(clang, plugin)
        default = space.build("default", parks, guided, environment=lot.environment)
        total = costs.profiled_total(f.named_results for f in default.functions)
        profiled = counting.count(space, default, 1)
        space.commands = program.commands("measure")
        before = counting.total(counting.count(space, default, 1).values())
        for name in _CHOSEN.value:
            acts_on = None if name == "unguided" else policy_files.RANGES
            climbers = search.start(lot.functions, {}, acts_on, cores)
            search.calibrate(climbers, profiled)
            done = tuning_files.SearchState()
            searching = search.Search(climbers, done, total, _STYLES[name])
            searching.run(_SECONDS.value, math.inf, cores, lambda: None)
            tuning = tuning_files.Tuning(space.folder, clang.release, done.plans, "")
            made = policies.Policy(None, tuning).write(
                space.folder / "bundle", clang, plugin
            )
            counts = counting.count(space, space.build(name, made, guided), 1)
            after = counting.total(counts.values())
            measured = after.instructions / before.instructions
            found[name] = _Found(done, searching.cost_ratio, measured)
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
    rows = [
        ["", "predicted cost", "instructions", "the worst", "median trials", "each"]
    ]
    for name in _CHOSEN.value:
        predicted = [found[name].predicted_cost for found in results]
        measured = [found[name].instructions for found in results]
        values = ratios.geomean(predicted), ratios.geomean(measured), max(measured)
        rows.append([name, *(f"{value:.4f}" for value in values), "", ""])
        if "unguided" in _CHOSEN.value:
            shares = [one[name].share_of_trials(one["unguided"]) for one in results]
            each = " ".join(f"{share:.2f}" for share in shares)
            rows[-1][-2:] = f"{statistics.median(shares):.2f}", each
    print(tables.aligned(rows))


if __name__ == "__main__":
    launching.run(main)
