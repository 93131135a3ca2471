"""Measures an exported encoder's files, and its time for a decision.

    python -m benchmarks.encoder_cost

One thread of LiteRT gives columns.tflite all the legal columns of a decision at once,
padded to the longest. Nothing is remembered between decisions, as it is in `cc`.
The first call resizes the interpreter, and the second shows the cost without that.
"one by one" is the way of compiler_opt.api, which pads far less.
"""

import time
from collections.abc import Callable

import numpy as np
from absl import flags

from compiler_opt import api
from compiler_opt.cli import shared
from compiler_opt.formats import export_files
from compiler_opt.runtime import tflite
from compiler_opt.schema import features
from scripts import launching

_ENCODER = flags.DEFINE_string("encoder", "pretrained", "An export, or its run.")
_TRACE = flags.DEFINE_string("trace", "traces", "The decisions.")
_EVERY = 20


def main(_: list[str]) -> None:
    export = export_files.named(_ENCODER.value)
    for name in (export_files.MODEL, export_files.COLUMNS_MODEL):
        print(f"{name}: {(export.folder / name).stat().st_size / 1e3:,.0f} kB")
    shared.start_tensorflow()  # To read the traces.
    encoder, decisions = api.Encoder(export), []
    for function in api.read_trace(_TRACE.value):
        padded = function.padded(export.max_instructions)
        inputs = encoder.renumber(padded, function.numbering)
        for step in range(0, function.decisions, _EVERY):
            counts = np.count_nonzero(inputs[features.OPCODE][step], axis=1)
            decisions.append(
                {n: v[step, counts > 0, : counts.max()] for n, v in inputs.items()}
            )

    columns, length = np.median([d[features.OPCODE].shape for d in decisions], axis=0)
    print(
        f"{len(decisions):,} decisions, at the median {columns:.0f} columns of up to "
        f"{length:.0f} instructions."
    )
    model = tflite.Model(export.folder / export_files.COLUMNS_MODEL)
    ways: dict[str, Callable[..., object]] = {
        "at once": model,
        "at once, again": model,
        "one by one": encoder.encode,
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    for decision in decisions:
        encoder._known.clear()
        for name, encode in ways.items():
            started = time.perf_counter()
            encode(decision)
            times[name].append(1e3 * (time.perf_counter() - started))
    for name, found in times.items():
        median, high = np.quantile(found, [0.5, 0.9])
        print(
            f"{name}: {median:.2f} ms at the median, {high:.2f} at the 90th percentile"
        )


if __name__ == "__main__":
    launching.run(main)
