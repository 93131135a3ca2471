"""From traces and gin's settings to everything that the training loop needs.

Nothing is written here, so bad input leaves no half-made run behind.
"""

import dataclasses
import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from compiler_opt.base import files, hashing
from compiler_opt.data import (
    baselines,
    batching,
    label_matching,
    labelled,
    masking,
    normalization,
    older_splits,
    packing,
    pipeline,
    sample,
    selection,
    statistics,
    vocabulary_builder,
)
from compiler_opt.data import pairs as pairs_lib
from compiler_opt.data import settings as data_settings
from compiler_opt.data import split as split_lib
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.formats import label_files, provenance
from compiler_opt.model import losses, pretraining, range_heads
from compiler_opt.pretraining import evaluation, idle_heads
from compiler_opt.pretraining import run as run_lib
from compiler_opt.runs import config, folders, resuming
from compiler_opt.schema import labels as labels_lib
from compiler_opt.trace import index, index_cache
from compiler_opt.training import devices as devices_lib
from compiler_opt.training import settings as settings_lib
from compiler_opt.training import step as step_lib

_log = logging.getLogger(__name__)


class Training:
    """A run that is ready for a step.

    Attributes:
        local_model: A float32 copy outside the strategy, for validation and export.
        evaluator: None if there is no validation data.
        idle: The heads that are off only because they have no labels.
        items: The user's labels to train on, if any; likewise `validation_items`.
    """

    def __init__(
        self,
        traces: split_lib.Traces,
        folder: folders.RunFolder,
        devices: devices_lib.Devices,
        parent: vocabulary_lib.Vocabulary | None = None,
        labels: label_files.LabelFiles | None = None,
        validation_hash: str | None = None,
        inherited: provenance.Provenance = provenance.NOTHING,
    ) -> None:
        """A warm start gives a `parent` vocabulary, a resume a `validation_hash`."""
        # Settings first: a mistake in them should not wait for the traces to be read.
        self.settings = settings = settings_lib.TrainSettings()
        self.devices, data = devices, data_settings.DataSettings()
        builder = vocabulary_builder.VocabularyBuilder()
        if labels:
            named = pretraining.with_head_names(labels.labels)
            labels = dataclasses.replace(labels, labels=named)
        hiding = masking.configured()
        objective = pretraining.Objective(labels.labels if labels else ())
        if "mlm" not in objective.on:
            hiding = dataclasses.replace(hiding, rate=0)
        cache = files.local_path(settings.cache_dir) if settings.cache_dir else None

        def read(patterns: Sequence[str]) -> list[index.Entry]:
            return index_cache.build(
                patterns, traces.skip_bad_records, cache, data.ranges, traces.pool
            )

        entries = read(traces.training)
        schema = selection.choose_schema(
            entries, data, objective.lists, parent.schema if parent else None
        )
        held_out = read(traces.validation) if traces.validation else []
        matched = label_matching.match(labels, [*entries, *held_out]) if labels else []
        counts = {one.entry.place: len(one.values) for one in matched}
        fraction = data.validation_fraction
        split = older_splits.of_entries(entries, held_out, fraction, counts)
        began_so = validation_hash in {
            index.identify(split.validation, in_order) for in_order in (False, True)
        }
        if not began_so:
            split = split_lib.of_entries(entries, held_out, fraction, counts, inherited)
        selection.check_schema(split.validation, schema)
        if not split.validation:
            settings.check_needs_no_validation(split.description)
        self.idle = idle_heads.turn_off(objective, split.training)
        objective = pretraining.Objective(labels.labels if labels else ())
        counted = statistics.Statistics(
            split.training,
            schema,
            cache,
            objective.lists,
            parent.opcodes.numbering if parent else None,
            traces.pool,
        )
        selection.check_numbering([*entries, *held_out], counted.numbering)
        vocabulary = builder.build(counted, parent)
        normalizer = normalization.Normalizer(vocabulary)
        self.rows: list[labelled.LabelledRows] = []
        fitted: tuple[labels_lib.Label, ...] = ()
        if labels:
            rows = labelled.LabelledRows.of(matched)
            self.rows = [rows.among(split.training), rows.among(split.validation)]
            fitted = labelled.fit_labels(labels.labels, self.rows[0], labels)
        learned = self.rows[0].entries if labels else []
        self.run = run = run_lib.Run(
            folder=folder,
            data=data,
            vocabulary=vocabulary,
            normalizer=normalizer,
            baselines=baselines.fit(counted, vocabulary, normalizer),
            sample=sample.take(split.validation or split.training, vocabulary),
            labels=fitted,
            trained_on=inherited
            | provenance.Provenance.of(split.training, learned, fitted),
        )
        self.split = split
        self.items, self.validation_items = (
            part.items(fitted, vocabulary) if part else None
            for part in [*self.rows, None, None][:2]
        )
        pairs = _pairs(split.training, vocabulary)
        # Each step also gets a batch of each of these.
        self._extras = {
            name: source
            for name, source in (("labels", self.items), ("pairs", pairs))
            if source
        }

        shape = None
        if settings.static_shapes:
            size = min(settings.batch_size, index.count_rows(split.training))
            shape = _static_shape(size, data.streak, counted, devices.place)
        self.pipeline = pipeline.Pipeline(
            split.training,
            batching.Batcher(vocabulary, normalizer, hiding, data.row_kinds, shape),
            settings.batch_size,
            data,
            shuffle=True,
            place=devices.place,
            cache_dir=cache,
            lists=objective.lists,
            pool=traces.pool,
        )
        self.step = self._new_step()
        self.local_model = model = run.new_model()
        self.evaluator: evaluation.Evaluator | None = None
        if split.validation:
            self.evaluator = evaluation.Evaluator(
                run,
                model,
                split.validation,
                cache,
                self.validation_items,
                _pairs(split.validation, vocabulary),
                traces.pool,
            )
        chosen = {"train": vars(settings), "losses": objective.loss_names}
        in_force = config.in_force(
            chosen | {"model": vars(pretraining.ModelSettings())}
        )
        version = config.bundled_version(folder)
        self.description = run_lib.Description(
            self._describe(), in_force, version, inherited
        )
        config.announce_unused()

    def _new_step(self) -> step_lib.Step:
        keras.utils.set_random_seed(self.settings.seed % 2**32)
        with self.devices.scope():
            model = self.run.new_model(self.settings.precision)

        def measure(given: Any) -> dict[str, losses.Sums]:
            batch, extras = given if self._extras else (given, {})
            sums = model.measure(model(batch, training=True), batch)
            ways = {"labels": model.measure_labels, "pairs": model.measure_matching}
            for name, extra in extras.items():
                sums |= ways[name](extra)
            return sums

        def batch_spec() -> object:
            spec = self.pipeline.element_spec
            extras = {name: source.spec() for name, source in self._extras.items()}
            return (spec, extras) if extras else spec

        step = step_lib.Step(
            model=model,
            measure=measure,
            terms=model.objective.terms,
            batch_spec=batch_spec,
            settings=self.settings,
            devices=self.devices,
        )
        if pretraining.ModelSettings().heads:  # A faulty one should leave no run.
            with tf.device(self.devices.host):
                step.function.get_concrete_function()
        return step

    def inputs(self, seeds: Sequence[int], start: int) -> Iterator[pipeline.Input]:
        """Is the pipeline's, with a batch of any labels and pairs beside each."""
        epoch, position = 0, start
        for batches, decisions in self.pipeline.inputs(seeds, start):
            if self._extras:
                # Every replica gets the same, so that their number changes nothing.
                extras = {
                    name: source.sample(seeds[epoch], position)
                    for name, source in self._extras.items()
                }
                batches = tuple((batch, extras) for batch in batches)
                if (position := position + int(decisions)) == self.pipeline.decisions:
                    epoch, position = epoch + 1, 0
            yield pipeline.Input(batches, decisions)

    def _describe(self) -> dict[str, object]:
        described: dict[str, object] = {"validation": self.split.description}
        for part in ("training", "validation"):
            entries = getattr(self.split, part)
            described[f"{part}_decisions"] = index.count_decisions(entries)
            described[f"{part}_hash"] = index.identify(entries)
            described[f"{part}_labels"] = index.identify_labels(entries)
            if ranges := sum(entry.ranges for entry in entries):
                described[f"{part}_ranges"] = ranges
        if self.items:
            parts = self.items, self.validation_items
            identities = [part and labelled.identity(part) for part in parts]
            described["user_labels"] = hashing.name((self.run.labels, identities))
        return described

    def shared_identity(self) -> object:
        """Returns what all the workers must have alike. Their paths may differ."""
        settings = dict(self.description.settings)
        del settings["train.cache_dir"], settings["vocabulary.directory"]
        stored = sorted(entry.digest for entry in self.split.training)
        return settings, self.description.split, stored, self.run.vocabulary.parts()

    def check_resumes(self) -> list[str]:
        """Returns the changes that the stored run accepts, or fails on the others."""
        run, now = self.run, self.description
        stored = run_lib.load_description(run.folder)
        before = vocabulary_lib.load(run.folder.vocabulary)
        changes = list(_vocabulary_changes(before, run.vocabulary))
        if stored.split.get("user_labels") != now.split.get("user_labels"):
            changes.insert(
                0, "its --labels differ" if self.items else "it had --labels"
            )
        for part in ("training", "validation"):
            # Version 1 hashed a large training split in the order of its files.
            in_order = index.identify(getattr(self.split, part), in_order=True)
            labels = now.split[f"{part}_labels"]
            if stored.split.get(f"{part}_hash") not in (
                now.split[f"{part}_hash"],
                in_order,
            ):
                then, count = (
                    side.split.get(f"{part}_decisions") for side in (stored, now)
                )
                changes.append(
                    f"the {part} decisions differ ({then} then, {count} now)"
                )
            elif stored.split.get(f"{part}_labels", labels) != labels:  # Not in 0.1.
                changes.append(f"the {part} decisions have other labels")
        if run.baselines.lists != run_lib.load_baselines(run.folder).lists:
            changes.append("the labels that model.heads reads differ")
        return resuming.check(run.folder.root, stored.settings, now.settings, changes)


def _pairs(
    entries: Sequence[index.Entry], vocabulary: vocabulary_lib.Vocabulary
) -> pairs_lib.Pairs | None:
    settings = range_heads.RangeHeads()
    if not (settings.matching and (functions := pairs_lib.find(entries))):
        return None
    return pairs_lib.Pairs(entries, functions, vocabulary, settings.instructions)


def _static_shape(
    batch_size: int,
    streak: int,
    counted: statistics.Statistics,
    place: pipeline.WorkerPlace,
) -> packing.StaticShape:
    # Which worker has a streak is a matter of chance, so allow three deviations.
    chance = 1 / place.workers
    spread = math.sqrt(batch_size * streak * chance * (1 - chance))
    size = math.ceil(min(batch_size * chance + 3 * spread, batch_size))
    instructions = counted.batch_instructions(size, streak)
    whole = packing.StaticShape.holding(size, instructions, counted.schema)
    return whole.divided(place.replicas, counted.schema)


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
