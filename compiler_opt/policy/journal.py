"""What a policy run has done, kept so that a killed run goes on where it was."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import gin
import numpy as np

from compiler_opt import __version__
from compiler_opt.base import archives, errors, files
from compiler_opt.runs import events, folders

# These only say how far to go, or how often to save.
_MAY_CHANGE = (
    "improvement.rounds",
    "improvement.max_seconds",
    "train.checkpoint_every_steps",
)

Arrays = dict[str, list[np.ndarray]]
Record = dict[str, Any]


@dataclasses.dataclass
class State:
    """Where a run stands.

    Attributes:
        step: Of imitation.
        imitated: Whether imitation is over, and its policy saved.
        records: The lines of metrics.jsonl: one an epoch, then one a round.
    """

    step: int = 0
    imitated: bool = False
    records: list[Record] = dataclasses.field(default_factory=list)

    @property
    def epochs(self) -> list[Record]:
        return [record for record in self.records if "epoch" in record]

    @property
    def rounds(self) -> list[Record]:
        """From round 0, which only scores the imitation."""
        return [record for record in self.records if "round" in record]


class Journal:
    """Holds a `state`, and `arrays`, which are lists of weights by purpose."""

    def __init__(self, folder: folders.PolicyFolder) -> None:
        self.folder = folder
        self.state = State()
        self.arrays: Arrays = {}
        self.train_events = events.Writer(folder.train_events)
        self.validation_events = events.Writer(folder.validation_events)
        self._fixed: dict[str, object] = {}
        if folder.holds_run():
            with files.reading_json(
                folder.description, folders.FORMAT_VERSION
            ) as stored:
                self._fixed = dict(stored["fixed"])
            if folder.checkpoint.exists():
                self._restore()

    def check(self, facts: Mapping[str, object]) -> None:
        """Refuses inputs or settings that differ from those fixed before."""
        for name, value in facts.items():
            if name not in _MAY_CHANGE and self._fixed.get(name, value) != value:
                was = "" if name.startswith("--") else f" ({self._fixed[name]!r})"
                raise errors.UserError(
                    f"{self.folder.root} holds a run with another {name}{was}. Resume "
                    "it with the same, or choose another --root_dir."
                )

    def fix(self, facts: Mapping[str, object]) -> None:
        self.check(facts)
        self._fixed |= facts
        files.write_text(self.folder.config, gin.operative_config_str())
        files.write_json(
            self.folder.description,
            {
                "format_version": folders.FORMAT_VERSION,
                "release": __version__,
                "recipes": self.folder.recipes(),
                "fixed": self._fixed,
            },
        )

    def save(self) -> None:
        self.train_events.flush()
        self.validation_events.flush()
        # First, so that it is whole when the checkpoint says that nothing is left.
        lines = "".join(json.dumps(record) + "\n" for record in self.state.records)
        files.write_text(self.folder.metrics, lines)
        named = {
            f"{purpose}/{number:04d}": array
            for purpose, arrays in self.arrays.items()
            for number, array in enumerate(arrays)
        }
        state = np.frombuffer(json.dumps(vars(self.state)).encode(), np.uint8)
        archives.write(
            self.folder.checkpoint, folders.FORMAT_VERSION, {"state": state, **named}
        )

    def _restore(self) -> None:
        remedy = "Remove it to train again; the trials that were made are kept"
        with archives.reading(
            self.folder.checkpoint, folders.FORMAT_VERSION, remedy
        ) as stored:
            self.state = State(**json.loads(stored["state"].tobytes()))
            for name in sorted(name for name in stored if "/" in name):
                self.arrays.setdefault(name.partition("/")[0], []).append(stored[name])
