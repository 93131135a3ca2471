"""Sets pretraining's metrics beside their baselines, as text for people."""

import re
from collections.abc import Iterable, Mapping, Sequence

Metrics = Mapping[str, float | None]
# A row's title, its metric, and its baselines with their titles.
Row = tuple[str, str, Mapping[str, str]]

_IN_SUMMARY = ("mlm_accuracy", "action_accuracy", "cur_state_mse")
_ROWS: Sequence[Row] = (
    (
        "masked opcodes",
        "mlm_accuracy",
        {"mlm_majority_accuracy": "majority", "mlm_lookup_accuracy": "lookup"},
    ),
    ("action", "action_accuracy", {"action_majority_accuracy": "majority"}),
    (
        "action, on evictions",
        "action_accuracy_on_evictions",
        {"least_frequency_accuracy_on_evictions": "least frequency"},
    ),
    (
        "  among registers",
        "register_accuracy_on_evictions",
        {"least_frequency_accuracy_on_evictions": "least frequency"},
    ),
    (
        "next action",
        "next_action_accuracy",
        {"next_action_majority_accuracy": "majority"},
    ),
    ("state error", "cur_state_mse", {"cur_state_mean_mse": "mean"}),
    ("next state error", "next_state_mse", {"next_state_mean_mse": "mean"}),
)
# Only traces with trials have these.
_REWARD_ROWS: Sequence[Row] = (
    (
        "reward, regret",
        "reward_regret",
        {"reward_heuristic_regret": "heuristic", "reward_random_regret": "random"},
    ),
    ("reward error", "reward_mse", {"reward_mean_mse": "no change"}),
)
_LABEL_TITLES = {"auc": "AUC", "r2": "R squared", "average_precision": "av. precision"}
_OF_A_LABEL = re.compile(rf"(\w+?)_({'|'.join(_LABEL_TITLES)})")


def gain(metrics: Metrics, earlier: Metrics) -> float:
    """Returns how much better some validation metrics are than earlier ones.

    The score of the user's labels decides. Without one, their loss does, or else all.
    """
    for name, sign in (("labels_score", 1), ("labels_loss", -1), ("loss", -1)):
        now, then = metrics.get(name), earlier.get(name)
        if now is not None and then is not None:
            return sign * (now - then)
    return 0.0


def describe_loss(metrics: Metrics) -> str:
    text = f"validation loss {metrics['loss']:.3f}"
    if "labels_score" in metrics:
        text += f", labels' score {metrics['labels_score']:.3f}"
    return text


def text(metrics: Metrics, name: str) -> str:
    value = metrics.get(name)
    if value is None:
        return "n/a"
    if "/" in name:  # A class's name may end in anything.
        return f"{value:.1%}"
    if name.endswith("regret"):
        return f"{value:.3%}"
    if name.endswith(("_auc", "_r2")):
        return f"{value:.3f}"
    return f"{value:.4f}" if name.endswith("mse") else f"{value:.1%}"


def beside(metrics: Metrics, baselines: Mapping[str, str]) -> str:
    present = [name for name in baselines if name in metrics]
    return ", ".join(f"{baselines[name]} {text(metrics, name)}" for name in present)


def lower_is_better(name: str) -> bool:
    return name.endswith(("mse", "regret"))


def rows(runs: Iterable[Metrics]) -> list[Row]:
    """Returns the usual rows, then those of the other heads that have a value."""
    names = [name for run in runs for name, value in run.items() if value is not None]
    found = [*_ROWS, *(row for row in _REWARD_ROWS if row[1] in names)]
    for name in names:
        if head := re.fullmatch(r"(\w+?)_(mean|majority)_(mse|accuracy)", name):
            own = f"{head[1]}_{head[3]}"
            if all(own != row[1] for row in found):
                title = head[1] + " error" * (head[3] == "mse")
                found.append((title, own, {name: head[2]}))
        elif head := _OF_A_LABEL.fullmatch(name):
            title = f"{head[1]} {_LABEL_TITLES[head[2]]}"
            constant = {f"{head[1]}_prevalence": "constant"} if "_" in head[2] else {}
            if (row := (title, name, constant)) not in found:
                found.append(row)
    return found


def of_classes(metrics: Metrics) -> list[tuple[str, str, str, str]]:
    """Returns each class of the user's labels: its head, name, precision and recall."""
    found = (re.fullmatch(r"(\w+)_recall/(.*)", name, re.DOTALL) for name in metrics)
    return [
        (m[1], m[2], text(metrics, f"{m[1]}_precision/{m[2]}"), text(metrics, m[0]))
        for m in found
        if m
    ]


def class_lines(metrics: Metrics) -> list[str]:
    return [
        f"{head} = {name}: precision {precision}, recall {recall}"
        for head, name, precision, recall in of_classes(metrics)
    ]


def table(metrics: Metrics) -> str:
    """Returns an evaluation as a table."""
    lines = [f"{'':22}{'model':>8}   baselines"]
    lines += [
        f"{title:21} {text(metrics, name):>8}   {beside(metrics, baselines)}"
        for title, name, baselines in rows([metrics])
    ]
    lines.append(f"{'unknown opcodes':22}{text(metrics, 'unknown_opcode_rate'):>8}")
    return "\n".join([*lines, *class_lines(metrics)])


def comparison(runs: Sequence[Metrics], summaries: Mapping[str, Metrics]) -> str:
    """Returns several runs side by side, then their summaries, the ensemble last."""
    columns = {f"run {i}": metrics for i, metrics in enumerate(runs, 1)} | {**summaries}
    lines = [f"{'':22}{''.join(f'{title:>10}' for title in columns)}   baselines"]
    for title, name, baselines in rows(runs):
        cells = "".join(f"{text(metrics, name):>10}" for metrics in columns.values())
        lines.append(f"{title:21} {cells}   {beside(summaries['mean'], baselines)}")
    return "\n".join(lines)


def headline(metrics: Metrics) -> dict[str, float]:
    """Returns the loss, and each of the table's metrics with its baselines."""
    names = [
        "loss",
        *(n for _, name, baselines in rows([metrics]) for n in (name, *baselines)),
    ]
    return {name: v for name in names if (v := metrics.get(name)) is not None}


def summary(metrics: Metrics) -> str:
    """Returns the main metrics, and those of the user's own heads, on one line."""
    usual = {name for _, name, _ in (*_ROWS, *_REWARD_ROWS)} - set(_IN_SUMMARY)
    return ", ".join(
        f"{title} {text(metrics, name)}"
        + f" ({beside(metrics, baselines)})" * bool(baselines)
        for title, name, baselines in rows([metrics])
        if name not in usual and metrics.get(name) is not None
    )
