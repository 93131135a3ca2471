"""Measures what pretraining without labels is worth when labels are few.

    python -m scripts.build_corpus
    python -m benchmarks.label_efficiency

One encoder is pretrained on four training projects, with only the two heads that see
no label. A policy network that reads nothing but encodings is then trained with a
share of those projects' labels, with its encoder from scratch or from that one. Both
get the same labels, batches and steps. Accuracy is on the test projects.
"""

import dataclasses
import pathlib
import tempfile

import numpy as np
from absl import app

from benchmarks import measuring
from compiler_opt.cli import shared

shared.start_tensorflow()

import keras  # noqa: E402

from compiler_opt.policy import (  # noqa: E402
    batches,
    demonstrations,
    fitting,
    objectives,
    settings,
)
from compiler_opt.policy import model as model_lib  # noqa: E402
from compiler_opt.pretraining import run as run_lib  # noqa: E402
from compiler_opt.runs import folders  # noqa: E402
from compiler_opt.runtime import export_files  # noqa: E402
from compiler_opt.trace import index  # noqa: E402
from compiler_opt.training import schedules  # noqa: E402
from compiler_opt.training import settings as training_settings  # noqa: E402

_TRAINING = [
    f"corpus/train/{name}.tfrecord.gz"
    for name in ("sqlite", "highs", "libwebp", "minimap2")
]
_TEST = ["corpus/test"]
_PRETRAINING = (
    "train.epochs=3",
    "data.validation_fraction=0",
    *(f"loss_weights.{head}=0" for head in ("action", "next_action", "next_state")),
)
# By the share of the labels.
_STEPS = {0.01: 60, 0.1: 200, 1.0: 500}
_BATCH_SIZE = 48
_LEARNING_RATE = 3e-3
_SEEDS = 3
_TESTED_A_FUNCTION = 6


class _EncodingsOnly(batches.View):
    def batch(self, chosen: np.ndarray, compact: bool = True) -> batches.Batch:
        whole = super().batch(chosen, compact)
        # Of a column's position, only whether it is the last one is left.
        return whole._replace(
            state=np.zeros_like(whole.state), position=np.floor(whole.position)
        )


def _fit(
    fitter: fitting.Fit,
    view: batches.View,
    train: training_settings.TrainSettings,
    share: float,
    seed: int,
) -> None:
    random, size, steps = np.random.default_rng(seed), len(view.examples), _STEPS[share]
    labelled = random.permutation(size)[: round(size * share)]
    for step in range(steps):
        clock = schedules.Clock(step, step / steps, steps, 1, steps)
        chosen = random.choice(labelled, _BATCH_SIZE, replace=False)
        fitter.step([fitter.input_for(view, chosen)], train.rate_at(clock))


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as root:
        measuring.python(
            "-m",
            "compiler_opt",
            "train_semisupervised",
            f"--root_dir={root}",
            *(f"--trace={path}" for path in _TRAINING),
            *(f"--gin_bindings={binding}" for binding in _PRETRAINING),
        )
        run = run_lib.load(folders.RunFolder(pathlib.Path(root)))
        export = export_files.find(pathlib.Path(root))
        chosen = settings.Policy(fine_tune=True)
        model = model_lib.Model(export, chosen)
    assert model.encoder
    pretrained = model.encoder.get_weights()
    training, test = (
        _EncodingsOnly(demonstrations.read(index.build(paths), export, limit))
        for paths, limit in ((_TRAINING, 2**31), (_TEST, _TESTED_A_FUNCTION))
    )
    train = dataclasses.replace(
        training_settings.TrainSettings(), learning_rate=_LEARNING_RATE
    )
    fitter = fitting.Fit(model, objectives.imitation, train)
    fresh = [variable.numpy() for variable in fitter.step.optimizer.variables]

    print(f"{len(training.examples):,} labels; {len(test.examples):,} test decisions.")
    for share in _STEPS:
        accuracies: dict[str, list[float]] = {"from scratch": [], "fine-tuned": []}
        for seed in range(_SEEDS):
            keras.utils.set_random_seed(seed)
            network = model_lib.new_network(export, chosen).get_weights()
            starts = run.new_model().encoder.get_weights(), pretrained
            for found, start in zip(accuracies.values(), starts, strict=True):
                model.encoder.set_weights(start)
                model.network.set_weights(network)
                fitter.step.optimizer.set_weights(fresh)
                _fit(fitter, training, train, share, seed)
                metrics = fitter.measure(test).metrics()
                found.append(100 * (metrics["action_accuracy"] or 0))
        cells = [
            f"{name} {np.mean(found):.1f}% ± {np.std(found, ddof=1):.1f}"
            for name, found in accuracies.items()
        ]
        majority = f"never evicting {metrics['action_majority_accuracy']:.1%}"
        print(f"{share:.0%} of the labels:", ", ".join([*cells, majority]), flush=True)


if __name__ == "__main__":
    app.run(main)
