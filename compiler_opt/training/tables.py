"""Figures as text, for people."""

from collections.abc import Mapping, Sequence

from compiler_opt.schema.figures import ROWS, beside, text
from compiler_opt.training import metrics

_IN_SUMMARY = ("mlm_accuracy", "action_accuracy", "cur_state_mse")


def table(figures: metrics.Figures) -> str:
    """Returns an evaluation as a table."""
    lines = [f"{'':22}{'model':>8}   baselines"]
    lines += [
        f"{title:22}{text(figures, name):>8}   {beside(figures, baselines)}"
        for title, name, baselines in ROWS
    ]
    lines.append(f"{'unknown opcodes':22}{text(figures, 'unknown_opcode_rate'):>8}")
    return "\n".join(lines)


def comparison(
    runs: Sequence[metrics.Figures], summaries: Mapping[str, metrics.Figures]
) -> str:
    """Returns several runs side by side, then their summaries, the ensemble last."""
    columns = {f"run {i}": figures for i, figures in enumerate(runs, 1)} | {**summaries}
    lines = [f"{'':22}{''.join(f'{title:>10}' for title in columns)}   baselines"]
    for title, name, baselines in ROWS:
        cells = "".join(f"{text(figures, name):>10}" for figures in columns.values())
        lines.append(f"{title:22}{cells}   {beside(summaries['mean'], baselines)}")
    return "\n".join(lines)


def headline(figures: metrics.Figures) -> dict[str, float]:
    """Returns the loss, and each of the table's figures with its baselines."""
    names = ["loss", *(n for _, name, baselines in ROWS for n in (name, *baselines))]
    return {name: v for name in names if (v := figures.get(name)) is not None}


def summary(figures: metrics.Figures) -> str:
    """Returns the main figures on one line."""
    return ", ".join(
        f"{title} {text(figures, name)} ({beside(figures, baselines)})"
        for title, name, baselines in ROWS
        if name in _IN_SUMMARY
    )
