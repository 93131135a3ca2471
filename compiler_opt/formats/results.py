"""The files in which commands leave their measurements. The docs list their fields."""

import csv
import pathlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from compiler_opt.base import errors, files, urls

Metrics = dict[str, Any]

_PREDICTION = ["module", "function", "step", "label", "prediction", "probability"]
STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


class JsonFormat(NamedTuple):
    """A kind of JSON file, with the fields that every such file has."""

    name: str
    version: int
    fields: tuple[str, ...]

    def read(self, path: urls.Path) -> Metrics:
        with files.reading_json(path, self.version) as stored:
            if missing := [name for name in self.fields if name not in stored]:
                raise errors.UserError(
                    f"{path} is not {self.name}, or is damaged: it has no "
                    f"{missing[0]}. Name another file, or make it again."
                )
            return dict(stored)

    def write(self, path: urls.Path, metrics: Metrics) -> None:
        files.write_json(path, {"format_version": self.version, **metrics})


EVALUATION = JsonFormat(
    "the output of evaluate",
    1,
    ("decisions", "labelled_decisions", "evictions", "loss"),
)
# Since version 2, an interval may be null.
PROBE = JsonFormat("the output of probe", 2, ("encoders", "tasks", "about"))
FINDINGS = JsonFormat("a run's findings", 1, ("step", "confusions"))
# A policy run's scores.json is one too.
SCORES = JsonFormat(
    "the output of evaluate_policy", 1, ("functions", "score_ratio_geomean", "wins")
)
# The result.json of `tune` extends it.
COMPARISON = JsonFormat(
    "the output of compare", 1, ("same_output", "functions", "time_ratio")
)


def write_predictions(
    path: pathlib.Path, rows: Iterable[tuple[str, str, int, int, int, float]]
) -> None:
    with (
        files.replacing(path) as temporary,
        temporary.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(_PREDICTION)
        for module, function, *numbers, chance in rows:
            # The mark keeps a spreadsheet from running a name as a formula.
            names = [
                "'" * n.startswith(STARTS_A_FORMULA) + n for n in (module, function)
            ]
            writer.writerow((*names, *numbers, f"{chance:.6g}"))


def check_predictions(path: pathlib.Path) -> None:
    """Fails unless the file has our columns and no others."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.reader(file)
            if next(rows, None) != _PREDICTION:
                raise ValueError("it has other columns")
            for _, _, step, label, prediction, chance in filter(None, rows):
                int(step), int(label), int(prediction), float(chance)
    except (csv.Error, ValueError) as error:
        raise errors.UserError(f"{path} is not a file of predictions.") from error
