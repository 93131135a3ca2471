"""Sums up the comparisons of several programs."""

from collections.abc import Mapping

import numpy as np

from compiler_opt.formats import results
from compiler_opt.measure import ratios, tables

_RATIOS = ("instructions", "reads", "writes", "time", "control")


def table(measured: Mapping[str, results.Metrics]) -> str:
    """A program's intervals are over its rounds, and the mean's over the programs."""
    rows = [["", *_RATIOS[:4], "95% interval", "control", "95% interval"]]

    def add(name: str, metrics: results.Metrics) -> None:
        rows.append([name])
        for kind in _RATIOS:
            rows[-1].append(f"{metrics[f'{kind}_ratio']:.4f}")
            if bounds := metrics.get(f"{kind}_ratio_interval"):
                rows[-1].append("{:.3f} to {:.3f}".format(*bounds))

    for name, metrics in measured.items():
        add(name, metrics)
    mean: results.Metrics = {}
    for kind in _RATIOS:
        every = [metrics[f"{kind}_ratio"] for metrics in measured.values()]
        mean[f"{kind}_ratio"] = ratios.geomean(every)
        if kind in ("time", "control"):
            mean[f"{kind}_ratio_interval"] = ratios.interval([[r] for r in every])
    add("geometric mean", mean)
    return tables.aligned(rows)


def prediction(changes: np.ndarray) -> str:
    """Takes a row a function: the log ratio of its count, its cost and its score."""
    measured, *predicted = changes.T
    rows = [[f"{len(changes)} functions", "correlation", "right sign", "mean error"]]
    for name, values in zip(("cost", "regalloc score"), predicted, strict=True):
        right = (np.sign(values) == np.sign(measured)).mean()
        correlation = np.corrcoef(values, measured)[0, 1]
        error = np.abs(values - measured).mean()
        rows.append([name, f"{correlation:.2f}", f"{right:.0%}", f"{error:.2%}"])
    commoner = max((measured > 0).mean(), (measured < 0).mean())
    baseline = f"{commoner:.0%}", f"{np.abs(measured).mean():.2%}"
    return tables.aligned([*rows, ["the commoner sign; no change", "", *baseline]])
