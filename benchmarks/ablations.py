"""Trains with each head left out in turn, and without the order of the columns.

    python -m scripts.build_corpus
    python -m benchmarks.ablations

Each run is short, and has one thread. The figures are of the validation projects. A
second seed of the whole model shows how much of a difference is noise.
"""

from concurrent import futures

from absl import app, flags

from benchmarks import measuring
from compiler_opt.driver import workers

_EPOCHS = flags.DEFINE_integer("epochs", 1, "Of each run.")

_HEADS = ("cur_state", "action", "next_state", "next_action", "mlm")
_VARIANTS = {
    "whole": "train.seed=0",
    "whole, another seed": "train.seed=1",
    **{f"without {head}": f"loss_weights.{head}=0" for head in _HEADS},
    "without the order": "action/ColumnHead.sees_order=False",
}
# Each with its baseline.
_FIGURES = {
    "mlm_accuracy": "mlm_lookup_accuracy",
    "action_accuracy": "action_majority_accuracy",
    "action_accuracy_on_evictions": "least_frequency_accuracy_on_evictions",
    "next_action_accuracy": "next_action_majority_accuracy",
    "cur_state_mse": "cur_state_mean_mse",
    "next_state_mse": "next_state_mean_mse",
}


def _train(binding: str) -> dict[str, float | None]:
    # A short run needs more steps than corpus.gin's batches would give it.
    short = f"train.epochs={_EPOCHS.value}", "train.batch_size=128", binding
    lines, _ = measuring.train(
        "--trace=corpus/train",
        "--eval_trace=corpus/validation",
        "--gin_files=corpus.gin",
        "--cache_dir=runs/cache",
        *(f"--gin_bindings={one}" for one in short),
        one_thread=True,
    )
    return lines[-1]["eval"]


def _print(name: str, values: list[float | None]) -> None:
    cells = ("" if value is None else f"{value:.4f}" for value in values)
    print(name, *cells, sep="\t", flush=True)


def main(_: list[str]) -> None:
    print("", *_FIGURES, sep="\t")
    with futures.ThreadPoolExecutor(workers.default_count()) as pool:
        results = pool.map(_train, _VARIANTS.values())
        for name, figures in zip(_VARIANTS, results, strict=True):
            if name == "whole":
                _print("baseline", [figures[n] for n in _FIGURES.values()])
            _print(name, [figures[n] for n in _FIGURES])


if __name__ == "__main__":
    app.run(main)
