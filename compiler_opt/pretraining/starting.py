"""Settles whether a run is new, warm-started or resumed, and with what config."""

import dataclasses
import json
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence

from compiler_opt.data import split as split_lib
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.formats import provenance
from compiler_opt.pretraining import loading, warm_start
from compiler_opt.pretraining import run as run_lib
from compiler_opt.runs import config, folders, resuming
from compiler_opt.trace import index
from compiler_opt.training import cluster

if typing.TYPE_CHECKING:
    from compiler_opt.formats import label_files


@dataclasses.dataclass(frozen=True)
class Request:
    """What the user asked for.

    Attributes:
        gin_files: None if the user named none.
        warm_start: Finds the run or the export. A run that is resumed never calls it.
        started: When the command began, by time.monotonic.
    """

    folder: folders.RunFolder
    traces: split_lib.Traces
    gin_files: Sequence[str] | None = None
    bindings: Sequence[str] = ()
    labels: "label_files.LabelFiles | None" = None
    warm_start: Callable[[], folders.RunFolder] | None = None
    started: float | None = None


@dataclasses.dataclass(frozen=True)
class Start:
    """What a run takes over. All the workers get the same, but for the `donor`.

    Attributes:
        parent: The vocabulary to build on, if the run has or had a warm start.
        inherited: What the weights of that warm start were trained on.
        validation_hash: Of the records that a resumed run has been validating on.
        donor: The weights of a warm start, if the run is new.
    """

    parent: vocabulary_lib.Vocabulary | None = None
    inherited: provenance.Provenance = provenance.NOTHING
    validation_hash: str | None = None
    donor: warm_start.Donor | None = None


def open_or_start(request: Request, team: cluster.Team) -> Start:
    """Reads the run's folder or its warm start, and parses the gin config.

    Only the chief has those folders, so it tells the other workers what it found.
    """
    folder, donor = request.folder, None
    text, parent, inherited, validation_hash = "", None, provenance.NOTHING, None
    if team.is_chief and folder.holds_run():
        stored = run_lib.load_description(folder)
        text, inherited = config.to_resume(folder), stored.inherited
        validation_hash = stored.split["validation_hash"]
        # A run's own vocabulary has all that it took from its warm start.
        own = vocabulary_lib.load(folder.vocabulary)
        parent = own if own.first_opcodes else None
    elif team.is_chief and request.warm_start:
        donor = loading.donor(request.warm_start())
        text, parent, inherited = donor.inherited, donor.vocabulary, donor.trained_on
    found = text, parent and vocabulary_lib.to_text(parent), inherited.to_json()
    told = team.from_chief(json.dumps([*found, validation_hash]).encode())
    text, vocabulary, record, validation_hash = json.loads(told)

    resumes = validation_hash is not None
    default = "labels.gin" if vocabulary and request.labels else "default.gin"
    gin_files = request.gin_files or ([] if resumes else [default])
    run_lib.parse_config(gin_files, request.bindings, text, resumes)
    return Start(
        parent=vocabulary_lib.from_text(vocabulary) if vocabulary else None,
        inherited=provenance.Provenance.from_json(record),
        validation_hash=validation_hash,
        donor=donor,
    )


def hashes_of(entries: Sequence[index.Entry]) -> set[str]:
    """Returns the hashes that a run may have stored for these records.

    Release 0.1 hashed a large training split in the order of its files.
    """
    return {index.identify(entries), index.identify(entries, in_order=True)}


def describe_split(split: split_lib.Split) -> dict[str, object]:
    """Returns the counts and the hashes by which a resume knows its traces again."""
    described: dict[str, object] = {"validation": split.description}
    for part in ("training", "validation"):
        entries = getattr(split, part)
        described[f"{part}_decisions"] = index.count_decisions(entries)
        described[f"{part}_hash"] = index.identify(entries)
        described[f"{part}_labels"] = index.identify_labels(entries)
        if ranges := sum(entry.ranges for entry in entries):
            described[f"{part}_ranges"] = ranges
    return described


def check_resumes(
    run: run_lib.Run, now: run_lib.Description, split: split_lib.Split
) -> list[str]:
    """Returns the changes that the stored run accepts, or fails on the others."""
    stored = run_lib.load_description(run.folder)
    before = vocabulary_lib.load(run.folder.vocabulary)
    changes = list(_vocabulary_changes(before, run.vocabulary))
    if stored.split.get("user_labels") != now.split.get("user_labels"):
        changes.insert(0, "its --labels differ" if run.labels else "it had --labels")
    for part in ("training", "validation"):
        if stored.split[f"{part}_hash"] not in hashes_of(getattr(split, part)):
            then, count = (side.split[f"{part}_decisions"] for side in (stored, now))
            changes.append(f"the {part} decisions differ ({then} then, {count} now)")
        elif stored.split[f"{part}_labels"] not in (None, now.split[f"{part}_labels"]):
            changes.append(f"the {part} decisions have other labels")
    if _scales(run.baselines.lists) != _scales(
        run_lib.load_baselines(run.folder).lists
    ):
        changes.append("the labels that model.heads reads differ")
    return resuming.check(run.folder.root, stored.settings, now.settings, changes)


def _scales(lists: Mapping[str, Mapping[str, float]]) -> object:
    return {name: (one["mean"], one["deviation"]) for name, one in lists.items()}


def _vocabulary_changes(
    before: vocabulary_lib.Vocabulary, after: vocabulary_lib.Vocabulary
) -> Iterator[str]:
    old, new = before.parts(), after.parts()
    details = {
        "features": set(before.quantiles) ^ set(after.quantiles),
        "opcodes": set(before.opcodes.names) ^ set(after.opcodes.names),
        "quantiles": {
            name
            for name in set(before.quantiles) & set(after.quantiles)
            if before.quantiles[name].tolist() != after.quantiles[name].tolist()
        },
    }
    changed = [
        part
        + (f" ({resuming.some(sorted(details[part]))})" if details.get(part) else "")
        for part in old
        if old[part] != new[part]
    ]
    if changed:
        yield f"the vocabulary differs in its {' and '.join(changed)}"
