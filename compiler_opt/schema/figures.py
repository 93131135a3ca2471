"""The figures that runs leave for people, and how they are written."""

from collections.abc import Mapping

# Of a pretraining run's findings.json, and of a policy's scores.
FINDINGS_VERSION = 1
SCORES_VERSION = 1
# Of the output of `compare`, and of this file in a run of `tune`, which extends it.
COMPARISON_VERSION = 1
TUNING_RESULT = "result.json"

# A row's title, its figure, and its baselines with their titles.
ROWS = (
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
        "  told that it evicts",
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


def text(figures: Mapping[str, float | None], name: str) -> str:
    value = figures.get(name)
    if value is None:
        return "n/a"
    return f"{value:.4f}" if name.endswith("mse") else f"{value:.1%}"


def beside(figures: Mapping[str, float | None], baselines: Mapping[str, str]) -> str:
    present = [name for name in baselines if name in figures]
    return ", ".join(f"{baselines[name]} {text(figures, name)}" for name in present)
