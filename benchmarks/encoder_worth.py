"""Measures what a range policy gains from its encoder.

    python -m benchmarks.encoder_worth runs/policy

Policies with no encoder, an untrained one and the run's own are fitted to the very
trials of that run, with three seeds each; and again to a tenth of its blocks. The run's
own policies chose those trials, which may favour its encoder. Each policy then gives
its first proposal to every function of the test projects, with no trial beforehand.
"""

import collections
import math
import os
import pathlib
import typing
from collections.abc import Sequence

import numpy as np
from absl import flags

from compiler_opt.base import errors, files, workers
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.cli import shared
from compiler_opt.corpus import loading
from compiler_opt.formats import policy_files
from compiler_opt.measure import ratios, tables
from compiler_opt.policy import excerpts
from compiler_opt.runs import folders
from scripts import fetching, launching, projects, tracing

if typing.TYPE_CHECKING:
    from compiler_opt.policy.ranges import trials

_SPLIT = flags.DEFINE_enum("split", "test", projects.SPLITS, "What to measure on.")
_SEEDS = flags.DEFINE_integer("seeds", 3, "How many policies of each kind.", 1)
_TRACE = flags.DEFINE_string("trace", "corpus/train", "For the untrained vocabulary.")
_BINDINGS = flags.DEFINE_multi_string("gin_bindings", [], "For every fit.")
_ENCODERS = flags.DEFINE_list(
    "encoders", ["untrained", "pretrained"], "Beside none. pretrained is the run's own."
)
_SHARES = flags.DEFINE_multi_float("share", [1.0, 0.1], "Of the blocks to fit to.")

_ROOT = pathlib.Path("corpus")


def _fit(
    made: "trials.Trials", encoder: str, seed: int, run: folders.PolicyFolder
) -> pathlib.Path:
    """Returns the exported policy, which is kept in the run for a later command."""
    import keras

    from compiler_opt.policy import improvement, settings, starting
    from compiler_opt.policy.ranges import exporting, fitting
    from compiler_opt.pretraining import run as pretraining
    from compiler_opt.trace import index

    name = "-".join([encoder, str(len(made.sizes)), str(seed), *_BINDINGS.value])
    if (folder := run.root / "worth" / name).exists():
        return folder
    bindings = [*_BINDINGS.value, f"train.seed={seed}"]
    pretraining.parse_config(["ranges.gin", str(run.config)], bindings, None)
    chosen = settings.load()
    assert chosen.ranges
    is_new = encoder == policy_files.UNTRAINED_ENCODER
    with files.scratch() as scratch:
        export = starting.encoder(
            str(run.start_encoder) if encoder == "pretrained" else encoder,
            index.build([_TRACE.value]) if is_new else [],
            seed,
            scratch / "new",
        )
        keras.utils.set_random_seed(seed)
        model = fitting.RangeModel(export, chosen)
        task = fitting.RangeFit(model, chosen)
        task.use(fitting.EncodedTrials(made, model))
        fresh = [variable.numpy() for variable in task.step.optimizer.variables]
        improvement.fit(task, chosen, fresh)
        exporting.RangeExporter(model, chosen.ranges).export(
            [folder], made.numbering, {}
        )
    return folder


def _row(
    name: str, logs: np.ndarray, base: np.ndarray, modules: Sequence[str]
) -> list[str]:
    """`logs` and `base` have a log cost ratio for each seed and function."""
    leads = collections.defaultdict(list)
    for module, lead in zip(modules, (logs - base).mean(axis=0), strict=True):
        leads[module].append(math.exp(lead))
    return [
        name,
        f"{math.exp(logs.mean()):.4f}",
        " ".join(f"{math.exp(one.mean()):.4f}" for one in logs),
        f"{math.exp((logs - base).mean()):.4f}",
        "{:.4f} to {:.4f}".format(*ratios.interval(list(leads.values()))),
    ]


def main(arguments: list[str]) -> None:
    if len(arguments) != 2:
        raise errors.UserError("name the folder of one run of train_on_corpus.")
    run = folders.PolicyFolder(pathlib.Path(os.path.abspath(arguments[1])))
    if policy_files.find(run.root).acts_on != policy_files.RANGES:
        raise errors.UserError(f"{run.root} is not of ranges.gin. Name one that is.")
    shared.start_tensorflow()
    from compiler_opt.policy import rollouts
    from compiler_opt.policy.ranges import trials

    corpora = []
    for project in projects.load():
        if project.split == _SPLIT.value and project.has("O2"):
            fetching.fetch(project, sources := project.sources(_ROOT))
            project.configure(sources)
            corpora.append(loading.load(sources))
    compiler = compiler_lib.find(None, [], tracing.SECONDS_A_MODULE)
    runner = rollouts.Rollouts(compiler, workers.EVERY_CORE)
    held_out = excerpts.prepare(corpora, compiler, run.excerpts, runner.pool)
    every = trials.join([trials.load(p) for p in sorted(run.trials.glob("*.npz"))])
    for share in _SHARES.value:
        logs = collections.defaultdict(list)
        for seed in range(_SEEDS.value):
            order = np.random.default_rng(seed).permutation(len(every.sizes))
            made = every.select(order < share * order.size)
            for encoder in ("none", *_ENCODERS.value):
                saved = policy_files.find(_fit(made, encoder, seed, run))
                playing = runner.with_policy(saved, run.bundle)
                rows = playing.score(held_out)["functions"]
                logs[encoder].append(np.log([row["cost_ratio"] for row in rows]))
        modules = [f"{row['project']} {row['module']}" for row in rows]
        table = [["encoder", "cost", "by seed", "over none", "95% interval"]]
        table += [
            _row(name, np.array(own), np.array(logs["none"]), modules)
            for name, own in logs.items()
        ]
        print(f"\n{made.outcomes.size:,} trials; {len(rows)} functions.")
        print(tables.aligned(table), flush=True)


if __name__ == "__main__":
    launching.run(main)
