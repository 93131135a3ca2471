"""Draws the report's charts. Each function returns an SVG as a data URL."""

import base64
import contextlib
import io
import warnings
from collections.abc import Iterator, Sequence

import matplotlib
import numpy as np
from matplotlib import figure as figure_lib
from matplotlib import patheffects, ticker

from compiler_opt.report import opcode_map, reading

# Okabe and Ito's, which the colour-blind can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777")

_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "svg.hashsalt": "",  # The same runs give the same file.
    "text.parse_math": False,  # Names are text, whatever they hold.
}
_WIDTH = 10.5
_POINTS = 100
_LABELS = 45
_TASKS_IN_A_ROW = 5
# Beyond this, ratios fall in the outermost bars.
_WIDEST_PERCENT = 10


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


@contextlib.contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_figure(height: float, width: float = _WIDTH) -> figure_lib.Figure:
    return figure_lib.Figure((width, height), layout="constrained")


def _url(figure: figure_lib.Figure) -> str:
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def losses(runs: Sequence[reading.Pretraining]) -> str | None:
    tags = dict.fromkeys(
        t for run in runs for t in run.training if t.startswith("loss/")
    )
    if not tags:
        return None
    figure = new_figure(2.3)
    for axes, tag in zip(
        figure.subplots(1, len(tags), squeeze=False)[0], tags, strict=True
    ):
        axes.set(title=tag.removeprefix("loss/"), xlabel="step")
        axes.xaxis.set_major_locator(ticker.MaxNLocator(3, integer=True))
        for number, run in enumerate(runs):
            if points := sorted(run.training.get(tag, {}).items()):
                parts = np.array_split(np.array(points), min(len(points), _POINTS))
                means = np.array([part.mean(axis=0) for part in parts])
                axes.plot(*means.T, color=colour(number), linewidth=1, alpha=0.7)
            if points := sorted(run.validation.get(tag, {}).items()):
                axes.plot(*np.array(points).T, "o", color=colour(number), markersize=5)
    return _url(figure)


def probe(results: reading.Json) -> str:
    return _url(probe_figure(results))


def probe_figure(results: reading.Json) -> figure_lib.Figure:
    """Draws each task's score against the labels, or as points if it needs none."""
    tasks = results["tasks"]
    ways = list(dict.fromkeys(way for task in tasks.values() for way in task))
    columns = min(len(tasks), _TASKS_IN_A_ROW) or 1
    rows = -(-len(tasks) // columns)
    figure = new_figure(0.5 + 2.5 * rows)
    lines = {}
    for place, (name, task) in enumerate(tasks.items(), start=1):
        about, axes = results["about"][name], figure.add_subplot(rows, columns, place)
        axes.set(title=name, ylabel=about["metric"], xticks=[])
        for way, scores in task.items():
            number = ways.index(way)
            labels = [
                int(size) if size.isdigit() else about["labels"] for size in scores
            ]
            values = np.array(
                [
                    [s["score"], *(s["interval"] or [np.nan] * 2)]
                    for s in scores.values()
                ]
            )
            xs = labels if about["labels"] else [list(task).index(way)]
            style = "o-" if way.startswith(("encoder", "fine_tuned")) else "s--"
            (lines[way],) = axes.plot(
                xs, values[:, 0], style, color=colour(number), markersize=4
            )
            axes.vlines(xs, *values[:, 1:].T, color=colour(number), alpha=0.3)
        if about["labels"]:
            axes.set(xscale="log", xlabel="labels")
            axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
            axes.xaxis.set_minor_locator(ticker.NullLocator())
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=7)
    return figure


def embeddings(laid_out: opcode_map.Map) -> str:
    figure = new_figure(4.8, 6.4)
    axes = figure.subplots()
    kinds = np.array([opcode_map.kind(name) for name in laid_out.names])
    for number, kind in enumerate(opcode_map.KINDS):
        if (kinds == kind).any():
            x, y = laid_out.points[kinds == kind].T
            axes.scatter(x, y, s=18, color=colour(number), label=kind)
    # The commonest are named, wherever there is room.
    scaled = laid_out.points / np.maximum(np.ptp(laid_out.points, axis=0), 1e-9)
    halo = [patheffects.withStroke(linewidth=2, foreground="white")]
    named: list[int] = []
    for i, name in enumerate(laid_out.names):
        crowded = (np.abs(scaled[named] - scaled[i]) < (0.17, 0.04)).all(axis=1).any()
        if not crowded and len(named) < _LABELS:
            named.append(i)
            place = tuple(laid_out.points[i])
            axes.annotate(
                name,
                place,
                (3, 3),
                textcoords="offset points",
                size=7,
                path_effects=halo,
            )
    axes.set_axis_off()
    figure.legend(loc="outside lower center", ncols=4, handletextpad=0)
    return _url(figure)


def rounds(policies: Sequence[reading.Scored]) -> str | None:
    if not any(policy.rounds for policy in policies):
        return None
    figure = new_figure(2.4)
    panels = {
        "cost_ratio_geomean": "validation cost ratio",
        "score_ratio_geomean": "score ratio, with its 95% interval",
        "decisions_ratio": "decisions, over the default's",
    }
    for axes, (name, title) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.set(title=title, xlabel="round; 0 is the start")
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
        axes.axhline(1, color="black", linewidth=0.8)
        for number, policy in enumerate(policies):
            # The rounds of release 0.2 have no cost.
            values = [own.get(name, np.nan) for own in policy.rounds]
            axes.plot(values, "o-", color=colour(number), markersize=4)
            if values and name.startswith("score"):
                bounds = np.array([f["score_ratio_interval"] for f in policy.rounds])
                axes.fill_between(
                    range(len(values)), *bounds.T, color=colour(number), alpha=0.12
                )
    return _url(figure)


def gains(metrics: reading.Json) -> str:
    """Draws the cost that a search has saved, against its trials."""
    points = [*metrics["history"], (metrics["trials"], metrics["predicted_cost_ratio"])]
    trials, cost_ratios = np.array(points).T
    figure = new_figure(2.6)
    axes = figure.subplots()
    saved = 100 * (1 - cost_ratios)
    axes.step(trials, saved, where="post", color=COLOURS[0], label="cost, predicted")
    if metrics["instructions_ratio"]:
        measured = 100 * (1 - metrics["instructions_ratio"])
        label = "instructions, measured"
        axes.plot(trials[-1], measured, "o", color=COLOURS[1], label=label)
    axes.axhline(0, color="black", linewidth=0.8)
    axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}%"))
    axes.set(xlabel="trials", ylabel="saved")
    axes.legend()
    return _url(figure)


def ratios(values: Sequence[float]) -> str:
    """Draws the functions whose score changed."""
    changes = 100 * (np.array(values) - 1)
    changes = changes[np.abs(changes) > 1e-4].clip(-_WIDEST_PERCENT, _WIDEST_PERCENT)
    figure = new_figure(2.4)
    axes = figure.subplots()
    edges = np.linspace(-_WIDEST_PERCENT, _WIDEST_PERCENT, 41).tolist()
    axes.hist(changes[changes < 0], edges, color=COLOURS[0], label="better", rwidth=0.9)
    axes.hist(changes[changes > 0], edges, color=COLOURS[1], label="worse", rwidth=0.9)
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}%"))
    axes.yaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    axes.set_xlabel("change in score; the outermost bars hold all beyond them")
    axes.set_ylabel("functions")
    axes.legend()
    return _url(figure)
