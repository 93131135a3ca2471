"""Shows how much of the pretrained policy's gain is learned.

    python -m benchmarks.suite.controls --root_dir=runs/controls

It counts the instructions of the test programs, each with its profile, beside these:

    random    As many proposals and trials, from the policy's network with its weights
              shuffled. The size of their shifts is chosen on the validation programs.
    prices    The proposals' prices of callee-saved registers, with no shifts at all.
    flag      The one setting of LLVM's that does best on the validation programs.

If it is stopped, the same command resumes. It needs valgrind.
"""

import dataclasses
import functools
import pathlib
from collections.abc import Mapping
from concurrent import futures
from typing import NamedTuple

import numpy as np
from absl import flags

from benchmarks.suite import programs
from compiler_opt.base import errors, files, workers
from compiler_opt.clang import plugin, policies, toolchain
from compiler_opt.cli import shared
from compiler_opt.formats import policy_files
from compiler_opt.measure import counting, profiles, ratios, tables, workspace
from scripts import launching

_ROOT = flags.DEFINE_string("root_dir", "runs/controls", "Keeps what is counted.")
_SEEDS = flags.DEFINE_integer("seeds", 2, "Of the random proposals.", 1)

_SIZES = 0.1, 0.3, 1
_SETTINGS = (
    # LLVM's unit is 1/16384 of a call of the function.
    *(f"-regalloc-csr-first-time-cost={cost}" for cost in (8192, 16384, 32768)),
    "-greedy-regclass-priority-trumps-globalness",
    "-greedy-reverse-local-assignment",
    "-split-spill-mode=size",
    "-split-threshold-for-reg-with-hint=50",
    "-enable-spill-copy-elim",
    "-sink-insts-to-avoid-spills",
)


class _Way(NamedTuple):
    policy: policies.Policy = policies.HEURISTIC
    flags: tuple[str, ...] = ()


def _shuffled(size: float, seed: int) -> _Way:
    """Returns the pretrained policy with nothing left of what its network learned."""
    folder = pathlib.Path(_ROOT.value, f"random-{size}-{seed}")
    if not folder.exists():
        shared.start_tensorflow()
        import tensorflow as tf

        from compiler_opt.policy import settings as settings_lib
        from compiler_opt.policy.ranges import exporting, fitting
        from compiler_opt.pretraining import run as pretraining

        pretraining.parse_config(["ranges.gin"])
        saved, settings = policy_files.named("pretrained"), settings_lib.load()
        assert settings.ranges
        model = fitting.RangeModel(saved.encoder, settings)
        network, random = model.network, np.random.default_rng(seed)
        stored = tf.saved_model.load(str(saved.folder)).weights
        for weight, learned in zip(network.weights, stored, strict=True):
            values = learned.numpy()
            if weight.trainable:
                values = random.permutation(values.ravel()).reshape(values.shape)
            is_last = weight.name in ("out", "direct", "bias")
            weight.assign(values * (size if is_last else 1))
        exporter = exporting.RangeExporter(model, settings.ranges)
        exporter.export([folder], saved.numbering, {})
    return _Way(policies.load(str(folder)))


def _count(
    clang: toolchain.Clang,
    built: pathlib.Path,
    ways: Mapping[str, _Way],
    program: programs.Program,
) -> dict[str, float]:
    """Returns each way's instructions, as a ratio to the default's."""
    path = pathlib.Path(_ROOT.value, f"{program.name}.json")
    counted = files.read_json(path, "Remove it") if path.exists() else {}
    if wanted := {
        n: w for n, w in {"default": _Way(), **ways}.items() if n not in counted
    }:
        commands = dataclasses.replace(program.commands("profile"), notes_links=False)
        with workspace.opened(commands, clang) as space:
            profile = space.folder / "made.profdata"
            profiles.make(space, policies.HEURISTIC.install(clang, built), profile)
            space.commands = dataclasses.replace(
                commands, run=program.commands("measure").run
            )
            for name, way in wanted.items():
                words = [*policies.profile_flags(profile), *way.flags]
                variant = space.build(name, way.policy.install(clang, built), words)
                native = space.run(variant)
                if (
                    counted.setdefault("printed", native.printed.hex())
                    != native.printed.hex()
                ):
                    raise errors.UserError(
                        f"{program.name} prints something else with {name}."
                    )
                counts = counting.count(space, variant, native)
                counted[name] = counting.total(counts.values()).instructions
                files.write_json(path, counted)
    return {name: counted[name] / counted["default"] for name in ways}


def _measure(split: str, ways: Mapping[str, _Way]) -> dict[str, float]:
    """Prints a table, and returns each way's geometric mean."""
    chosen = programs.load([split])
    count = functools.partial(_count, *plugin.find(None), ways)
    with futures.ThreadPoolExecutor(workers.default_count()) as pool:
        found = list(pool.map(count, chosen))
    means = {name: ratios.geomean([one[name] for one in found]) for name in ways}
    rows = [[split, *(program.name for program in chosen), "geometric mean"]]
    rows += [[name, *(f"{one[name]:.4f}" for one in [*found, means])] for name in ways]
    print(tables.aligned(rows), end="\n\n", flush=True)
    return means


def main(_: list[str]) -> None:
    settings = {word: _Way(flags=("-mllvm", word)) for word in _SETTINGS}
    sized = {f"random, size {size}, seed 0": size for size in _SIZES}
    means = _measure(
        "validation", settings | {name: _shuffled(s, 0) for name, s in sized.items()}
    )
    flag, size = (
        min(settings, key=means.__getitem__),
        sized[min(sized, key=means.__getitem__)],
    )
    ways = {"pretrained": _Way(policies.load("pretrained"))}
    for seed in range(_SEEDS.value):
        ways[f"random, size {size}, seed {seed}"] = _shuffled(size, seed)
    _measure("test", ways | {"prices": _shuffled(0, 0), flag: settings[flag]})


if __name__ == "__main__":
    launching.run(main)
