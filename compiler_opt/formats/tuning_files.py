"""The result of `tune`. docs/tuning.md describes its files."""

import dataclasses
import functools
import os
import pathlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from compiler_opt.base import errors, files, hashing, older
from compiler_opt.runs import folders

FORMAT_VERSION = 2
CHECKPOINT_VERSION = 2

MAX_SHIFT = 20
# A shift is a multiple of this.
STEP = 0.25
MAX_CALLEE_SAVED_COST = 1000
_MAX_NUMBER = 2**30


@dataclasses.dataclass(frozen=True)
class Plan:
    """How one function's allocation departs from the heuristic's. It is always legal.

    Live ranges are numbered as they first appear in the function.

    Attributes:
        weights: By range, the power of two that scales its spill weight.
        priorities: By range, the power of two that scales its priority in the queue.
        choices: By range and by how many decisions that range has had, which legal
            column to take, counting back from the last.
        callee_saved_cost: What the allocator is told that a new callee-saved register
            costs, in hundredths of a copy a call. 0 leaves it to LLVM.
    """

    weights: Mapping[int, float] = dataclasses.field(default_factory=dict)
    priorities: Mapping[int, float] = dataclasses.field(default_factory=dict)
    choices: Mapping[tuple[int, int], int] = dataclasses.field(default_factory=dict)
    callee_saved_cost: int = 0

    def __len__(self) -> int:
        entries = len(self.weights) + len(self.priorities) + len(self.choices)
        return entries + bool(self.callee_saved_cost)

    def to_json(self) -> dict[str, Any]:
        return {
            "weights": sorted(map(list, self.weights.items())),
            "priorities": sorted(map(list, self.priorities.items())),
            "choices": sorted([*place, rank] for place, rank in self.choices.items()),
            "callee_saved_cost": self.callee_saved_cost,
        }

    @classmethod
    def of_shifts(
        cls, numbers: Sequence[int], pairs: Sequence[Sequence[float]], cost: int = 0
    ) -> "Plan":
        """Takes the shifts of each range's weight and priority."""
        weights, priorities = (
            {
                n: pair[kind]
                for n, pair in zip(numbers, pairs, strict=True)
                if pair[kind]
            }
            for kind in (0, 1)
        )
        return cls(weights, priorities, {}, cost)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Plan":
        """Raises KeyError, TypeError or ValueError."""

        def number(value: object, high: int = _MAX_NUMBER) -> int:
            if type(value) is not int or not 0 <= value <= high:
                raise ValueError(f"{value!r} is not an integer from 0 to {high}")
            return value

        def shift(value: Any) -> float:
            is_number = type(value) in (int, float)
            if not (is_number and abs(value) <= MAX_SHIFT) or value % STEP:
                raise ValueError(
                    f"{value!r} is not a multiple of {STEP} from {-MAX_SHIFT} to "
                    f"{MAX_SHIFT}"
                )
            return value

        def shifts(name: str) -> dict[int, float]:
            return {number(key): shift(value) for key, value in stored[name]}

        choices = {(number(a), number(b)): number(c) for a, b, c in stored["choices"]}
        saved = number(stored["callee_saved_cost"], high=MAX_CALLEE_SAVED_COST)
        return cls(shifts("weights"), shifts("priorities"), choices, saved)


def are_callee_saved_costs(values: object) -> bool:
    return (
        isinstance(values, list | tuple)
        and bool(values)
        and all(type(v) is int and 0 <= v <= MAX_CALLEE_SAVED_COST for v in values)
    )


# A function's symbol, and a hash of its instructions and profile before allocation.
Key = tuple[str, str]
# The same, and the name of the function's file.
Place = tuple[str, str, str]


@dataclasses.dataclass(frozen=True)
class Tuning:
    """A folder that `tune` left. Its plans hold only for a build with its profile.

    Attributes:
        sources: By the ending of a file's path, its name in the profile.
        places: Each function of the tuned build that has a plan, or the name of one.
    """

    folder: pathlib.Path
    llvm_version: str
    plans: Mapping[Key, Plan]
    profile_checksum: str
    sources: Mapping[str, str] = dataclasses.field(default_factory=dict)
    places: Sequence[Place] = ()

    @functools.cached_property
    def profile(self) -> pathlib.Path:
        run = folders.TuningFolder(self.folder.absolute())
        # `write` was stopped between its two steps.
        for path in (run.profile, run.next_profile):
            if path.is_file() and hashing.of_file(path) == self.profile_checksum:
                return path
        raise errors.UserError(
            f"{run.profile} is missing, or is not the profile that {run.plans.name} "
            "was tuned with. Restore it from a copy, or run tune in another --root_dir."
        )


def rows(plans: Mapping[Key, Plan]) -> list[dict[str, Any]]:
    return [
        {"function": name, "fingerprint": fingerprint, **plan.to_json()}
        for (name, fingerprint), plan in sorted(plans.items())
    ]


def from_rows(stored: Sequence[Mapping[str, Any]]) -> dict[Key, Plan]:
    plans = {}
    for row in stored:
        if not re.fullmatch("[0-9a-f]{16}", row["fingerprint"]):
            raise ValueError(f"{row['fingerprint']!r} is no fingerprint")
        plans[_name(row["function"]), row["fingerprint"]] = Plan.from_json(row)
    return plans


def _name(stored: str) -> str:
    """Raises TypeError or ValueError unless it can be a symbol or a path."""
    return os.fsdecode(os.fsencode(stored))


def write(tuning: Tuning) -> None:
    """Makes it the folder's result, with the next profile. It is whole throughout."""
    header = {
        "format_version": FORMAT_VERSION,
        "llvm_version": tuning.llvm_version,
        "profile_sha256": tuning.profile_checksum,
        "sources": dict(sorted(tuning.sources.items())),
        "places": sorted(tuning.places),
    }
    run = folders.TuningFolder(tuning.folder)
    files.write_json_rows(run.plans, header, "functions", rows(tuning.plans))
    with files.writing(run.profile):
        run.next_profile.replace(run.profile)


def read(folder: pathlib.Path) -> Tuning:
    with files.reading_json(
        folders.TuningFolder(folder).plans, FORMAT_VERSION, older.tuning
    ) as stored:
        sources, places = dict(stored["sources"]), stored["places"]
        tuning = Tuning(
            folder=folder,
            llvm_version=str(stored["llvm_version"]),
            plans=from_rows(stored["functions"]),
            profile_checksum=stored["profile_sha256"],
            sources={_name(ending): _name(name) for ending, name in sources.items()},
            places=[
                (_name(name), _name(key), _name(file)) for name, key, file in places
            ],
        )
    _ = tuning.profile  # A missing one should show at once.
    return tuning


@dataclasses.dataclass
class SearchState:
    """What a search has done so far, and is resumed from.

    Attributes:
        settings: Those that a resumed run must share, by flag.
        plans: Also those that no longer fit, since an edit may be undone.
        history: The trials made and the cost ratio, after each gain.
        program: A hash of what the folder's next profile was made from.
        hot: The functions that the trials were for.
        settled: Those of them that are left alone, while the changed ones catch up.
    """

    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    plans: dict[Key, Plan] = dataclasses.field(default_factory=dict)
    trials: int = 0
    seconds: float = 0.0
    history: list[tuple[int, float]] = dataclasses.field(default_factory=list)
    program: str = ""
    hot: Sequence[Key] = ()
    settled: Sequence[Key] = ()

    def save(self, run: folders.TuningFolder) -> None:
        header = {"format_version": CHECKPOINT_VERSION, **vars(self)}
        del header["plans"]
        files.write_json_rows(run.description, header, "functions", rows(self.plans))

    @classmethod
    def resume(
        cls, run: folders.TuningFolder, settings: Mapping[str, Any]
    ) -> "SearchState":
        """Returns a new one if the folder holds no run."""
        if not run.holds_run():
            return cls(settings)
        files.remove_leftovers(run.root)
        with files.reading_json(
            run.description, CHECKPOINT_VERSION, older.search
        ) as stored:
            for name, value in settings.items():
                if stored["settings"][name] != value:
                    raise errors.UserError(
                        f"{run.root} was tuned with another {name}: "
                        f"{stored['settings'][name]!r}, and now {value!r}. Choose "
                        f"another --root_dir, or remove {run.description} to refresh "
                        "its plans with the new one."
                    )
            return cls(
                settings=settings,
                plans=from_rows(stored["functions"]),
                trials=int(stored["trials"]),
                seconds=float(stored["seconds"]),
                history=[(int(n), float(ratio)) for n, ratio in stored["history"]],
                program=stored["program"],
                hot=[(name, key) for name, key in stored["hot"]],
                settled=[(name, key) for name, key in stored["settled"]],
            )
