"""Brings what earlier releases stored up to the newest version of its format.

Each function is pure. It takes any version, and returns what the newest would hold, so
no other code asks which version it has read. tests/fixtures has an example of each.
data/older_splits.py has the one rule that needs the traces.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

Json = dict[str, Any]

# The start of the SHA-256 of columns.tflite, for `pretrained` in each earlier release.
PRETRAINED_ENCODERS = ("bfe105d382ef5d5cd2b7ed8cc899340d",)


def run(stored: Json) -> Json:
    """Upgrades run.json."""
    if stored["format_version"] >= 4:
        return stored
    # Release 0.1 did not hash the decisions' labels.
    split = {"training_labels": None, "validation_labels": None} | stored["split"]
    return stored | {
        "split": split,
        "settings": _settings_of_run(stored) | stored["settings"],
        "labels": stored.get("labels", []),
        "idle_heads": [],  # Their weights are 0 in its config.gin.
        "inherited": trained_on([]),
    }


def _settings_of_run(stored: Json) -> Json:
    """Returns the later settings whose defaults are not what an earlier run did."""
    # Before release 0.4 no run read live ranges, which the bundled traces now have.
    has_ranges = "training_ranges" in stored["split"]
    return {"data.streak": 1, "data.ranges": has_ranges, "train.full_run": True}


def policy_run(stored: Json) -> Json:
    """Upgrades policy_run.json."""
    later = {"--warm_start": None, "policy.acts_on": "evictions"}
    return stored | {"fixed": later | stored["fixed"]}


def policy(stored: Json) -> Json:
    """Upgrades a policy's metadata.json. Version 2 had zeros for the context."""
    return {"reads_context": False} | stored


def policy_round(line: Json) -> Json:
    """Upgrades a round's line of metrics.jsonl. Version 1 knew only the score."""
    return {"measure": "score"} | line


def tuning(stored: Json) -> Json:
    """Upgrades the plans.json of `tune`."""
    return {"sources": {}, "places": []} | stored


def search(stored: Json) -> Json:
    """Upgrades the search.json of `tune`."""
    return {"program": "", "hot": [], "settled": []} | stored


def config(text: str, description: Json) -> str:
    """Upgrades a run's config.gin, given its run.json or its policy_run.json."""
    if description["format_version"] >= 4:
        return text
    later: Json = {}
    if "split" in description:
        later = _settings_of_run(description)
    elif description["format_version"] == 1:
        later = {"improvement.measure": "score"}
    named = re.findall(r"^(\S+) =", text, re.MULTILINE)
    return text + "".join(f"\n{n} = {v!r}" for n, v in later.items() if n not in named)


def trained_on(labels: Sequence[str]) -> Json:
    """Returns the trained_on.json that a run or an export of release 0.4 lacks."""
    lists = "projects", "whole_projects", "functions", "labels", "labelled"
    return {name: [] for name in lists} | {
        "has_gaps": True,
        "unrecorded_labels": list(labels),
    }


def position(done: int, decisions: int, ranges: Sequence[int]) -> int:
    """Upgrades the position in an epoch, given each function's number of live ranges.

    Up to version 2, a checkpoint counted up to 32 ranges of a function as one decision.
    """
    before = decisions + sum(math.ceil(count / 32) for count in ranges)
    return done * (decisions + sum(ranges)) // before


def policy_checkpoint(
    arrays: Mapping[str, Any], batch_size: int
) -> tuple[Json, dict[str, list[Any]]]:
    """Upgrades the checkpoint.npz of a policy run of version 1.

    Returns its state, and its lists of weights by purpose.
    """
    weights: dict[str, list[Any]] = {}
    for name in sorted(name for name in arrays if "/" in name):
        weights.setdefault(name.partition("/")[0], []).append(arrays[name])
    old = json.loads(arrays["state"].tobytes())
    lines = [line for line in old["records"] if "epoch" in line]
    reported = lines[-1]["step"] if lines else 0
    losses = [line["eval"].get("loss", -i) for i, line in enumerate(lines)]
    state = {
        "step": old["step"],
        "epoch": len(lines),
        "position": (old["step"] - reported) * batch_size,
        "lines": lines,
        "best_epoch": losses.index(min(losses)) if lines else None,
        "reported_step": reported,
        "exported_step": old["step"] * old["imitated"],
        "rounds": [line for line in old["records"] if "round" in line],
    }
    return state, weights


def export(stored: Json) -> Json:
    """Adds the fields of an export's metadata.json that only some exports have."""
    return {
        "spelled_opcode_numbers": {},
        "labels": [],
        "function_weights": [1.0],
        "sketch_directions": [],
    } | stored
