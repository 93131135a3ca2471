"""Plots the probe's mean score for three sizes of model and three of data.

    python -m benchmarks.encoder_size

Each encoder is of general.gin, takes the same number of steps, and is probed frozen.
Labels come from the bundled training projects, and scores from the validation projects.
Scores are kept in --root_dir as they come, so the same command resumes.
"""

import functools
import pathlib
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from absl import flags

from compiler_opt.base import files
from compiler_opt.cli import shared
from compiler_opt.measure import tables
from compiler_opt.report import charts
from scripts import launching, projects

shared.start_tensorflow()

from compiler_opt.data import pipeline, split  # noqa: E402
from compiler_opt.export import origin  # noqa: E402
from compiler_opt.pretraining import run as run_lib  # noqa: E402
from compiler_opt.pretraining import setup  # noqa: E402
from compiler_opt.probe import code as code_lib  # noqa: E402
from compiler_opt.probe import networks, probing, tasks  # noqa: E402
from compiler_opt.runs import folders  # noqa: E402
from compiler_opt.trace import index  # noqa: E402
from compiler_opt.training import checkpoints, devices, loop, tf_config  # noqa: E402

_ROOT = flags.DEFINE_string("root_dir", "runs/size", "For the scores and size.png.")
_STEPS = flags.DEFINE_integer("steps", 500, "Of each training.", 1)

_CORPUS = pathlib.Path("corpus")
# Times the widths of general.gin. The encoding keeps its size.
_SCALES = (0.25, 0.5, 1)
_WIDTHS = {"width": 48, "feed_forward": 96, "summary_width": 64}
# One training project in this many.
_STRIDES = (16, 4, 1)
_LABELS = ("100", "all")

Result = Mapping[str, Any]


class _WithoutExports(loop.Task):
    def __init__(self, training: setup.Training) -> None:
        self.step, self._training = training.step, training
        self.decisions = training.pipeline.decisions
        self.batch_size = training.pipeline.batch_size

    def inputs(self, seeds: Sequence[int], start: int) -> Iterator[pipeline.Input]:
        return self._training.inputs(seeds, start)


@functools.cache
def _code() -> code_lib.ProbedCode:
    labelled, scored = (
        [e for e in index.build([f"{_CORPUS}/ranges/{n}" for n in names]) if e.ranges]
        for names in (["O2/train"], ["O2/validation", "Oz/validation"])
    )
    return code_lib.ProbedCode([*labelled, *scored], scored)


def _measure(scale: float, stride: int, folder: folders.RunFolder) -> Result:
    chosen = [p for p in projects.load() if p.split == "train"][::-stride]
    traces = [
        str(p.trace(_CORPUS, f"ranges/{o}")) for o in ("O3", "Oz") for p in chosen
    ]
    bindings = [f"Encoder.{name}={int(n * scale)}" for name, n in _WIDTHS.items()]
    bindings += [f"train.max_steps={_STEPS.value}", f"train.epochs={_STEPS.value}"]
    bindings += ["data.validation_fraction=0.0", "train.cache_dir='runs/cache'"]
    run_lib.parse_config(["general.gin"], bindings)
    with devices.connected(None, None, tf_config.read(), 60) as here:
        training = setup.Training(split.Traces(traces), folder, here)
        start = checkpoints.Checkpoint(checkpoints.State(), {}, {})
        loop.Loop(_WithoutExports(training), training.settings, start, None).run()

    code, run, encoder = _code(), training.run, training.step.model.encoder
    pairs = tasks.matching(code, code.is_scored)
    probe = probing.Probe(list(tasks.built_in(code)), pairs, 1, _CORPUS)
    found = origin.Rebuilt(
        encoder, run.vocabulary, run.normalizer, run.sample, {}, 0, 0
    )
    network = networks.Network(found, code, probe.most_outputs)
    probe.add("encoder", network.frozen(network.pretrained))
    return {
        "weights": encoder.count_params(),
        "ranges": sum(entry.ranges for entry in training.split.training),
        "tasks": {n: task["encoder"] for n, task in probe.results()["tasks"].items()},
    }


def _mean(result: Result, labels: str) -> float:
    """Matching takes no labels, and counts in every mean."""
    return statistics.mean(
        task.get(labels, task["all"])["score"] for task in result["tasks"].values()
    )


def _plot(results: Mapping[float, Sequence[Result]], path: pathlib.Path) -> None:
    with charts.style(), files.replacing(path) as new:
        figure = charts.new_figure(3, 8)
        for axes, labels in zip(figure.subplots(1, 2), _LABELS, strict=True):
            for number, (scale, row) in enumerate(results.items()):
                ranges = [one["ranges"] for one in row]
                means, name = [_mean(one, labels) for one in row], f"{scale} x width"
                axes.semilogx(ranges, means, "o-", c=charts.colour(number), label=name)
            axes.set(title=f"{labels} labels", ylabel="mean score of the five tasks")
            axes.set_xticks(ranges, [f"{n:,}" for n in ranges])
            axes.set_xlabel("live ranges in pretraining")
            axes.minorticks_off()
        axes.legend()
        figure.savefig(new, format="png", dpi=110)


def main(_: list[str]) -> None:
    root = pathlib.Path(_ROOT.value)
    results: dict[float, list[Result]] = {scale: [] for scale in _SCALES}
    table = [["width", "weights", "live ranges", *(f"{n} labels" for n in _LABELS)]]
    for scale, row in results.items():
        for stride in _STRIDES:
            path = root / f"{scale}-{stride}-{_STEPS.value}.json"
            if not path.exists():
                files.write_json(path, _measure(scale, stride, folders.RunFolder(root)))
            row.append(one := files.read_json(path, "Remove it."))
            counts = [f"{one[name]:,}" for name in ("weights", "ranges")]
            table.append(
                [f"{scale} x", *counts, *(f"{_mean(one, n):.3f}" for n in _LABELS)]
            )
    print(tables.aligned(table))
    _plot(results, root / "size.png")


if __name__ == "__main__":
    launching.run(main)
