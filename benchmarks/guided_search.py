"""Compares `tune`'s search with a policy's proposals and without, on the suite.

    python -m benchmarks.guided_search --programs=test --seconds=20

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
from compiler_opt.base import workers
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import parking, policies, toolchain
from compiler_opt.formats import policy_files, tuning_files
from compiler_opt.measure import costs, counting, profiles, ratios, tables, workspace
from compiler_opt.tune import search
from scripts import launching

_WAYS = {"guided": policy_files.RANGES, "unguided": None}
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


def _search(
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
        profiled = counting.count(space, default)
        space.commands = program.commands("measure")
        before = counting.total(counting.count(space, default).values())
        for name, acts_on in _WAYS.items():
            climbers = search.start(lot.functions, {}, acts_on, cores)
            search.calibrate(climbers, profiled)
            done = tuning_files.SearchState()
            searching = search.Search(climbers, done, total)
            searching.run(_SECONDS.value, math.inf, cores, lambda: None)
            tuning = tuning_files.Tuning(space.folder, clang.release, done.plans, "")
            made = policies.Policy(None, tuning).install(
                clang, plugin, space.folder / "bundle"
            )
            counts = counting.count(space, space.build(name, made, guided))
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
    compiler = compiler_lib.find(None, [], 600)
    assert compiler.plugin
    results = [
        _search(program, compiler.clang, compiler.plugin)
        for program in programs.load(["validation"])
    ]
    rows = [
        ["", "predicted cost", "instructions", "the worst", "median trials", "each"]
    ]
    for name in _WAYS:
        predicted = [found[name].predicted_cost for found in results]
        measured = [found[name].instructions for found in results]
        values = ratios.geomean(predicted), ratios.geomean(measured), max(measured)
        shares = [one[name].share_of_trials(one["unguided"]) for one in results]
        each = [f"{share:.2f}" for share in (statistics.median(shares), *shares)]
        rows.append([name, *(f"{v:.4f}" for v in values), each[0], " ".join(each[1:])])
    print(tables.aligned(rows))


if __name__ == "__main__":
    launching.run(main)
