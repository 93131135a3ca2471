"""From traces and gin's settings to everything that the training loop needs.

Nothing is written here, so bad input leaves no half-made run behind.
"""

import dataclasses
import logging
import math
from collections.abc import Iterator, Sequence

import gin
import keras
import tensorflow as tf

from compiler_opt.base import errors, files
from compiler_opt.data import (
    baselines,
    batching,
    masking,
    normalization,
    packing,
    pipeline,
    sample,
    selection,
    statistics,
    vocabulary_builder,
)
from compiler_opt.data import settings as data_settings
from compiler_opt.data import split as split_lib
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.model import pretraining
from compiler_opt.pretraining import evaluation
from compiler_opt.pretraining import run as run_lib
from compiler_opt.runs import config, folders, resuming
from compiler_opt.schema import features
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
    """

    def __init__(
        self,
        traces: split_lib.Traces,
        folder: folders.RunFolder,
        devices: devices_lib.Devices,
    ) -> None:
        # Settings first: a mistake in them should not wait for the traces to be read.
        self.settings = settings = settings_lib.TrainSettings()
        self.devices, data = devices, data_settings.DataSettings()
        builder = vocabulary_builder.VocabularyBuilder()
        hiding, objective = masking.configured(), pretraining.Objective()
        if "mlm" not in objective.on:
            hiding = dataclasses.replace(hiding, rate=0)
        cache = files.local_path(settings.cache_dir) if settings.cache_dir else None

        entries = index_cache.build(traces.training, traces.skip_bad_records, cache)
        schema = selection.choose_schema(entries, data, objective.lists)
        split = split_lib.of_traces(entries, traces, data.validation_fraction, cache)
        selection.check_schema(split.validation, schema)
        if not split.validation:
            settings.check_needs_no_validation(split.description)
        if "reward" in objective.on and not _has_outcomes(split.training):
            objective = _without_reward(objective)
        counted = statistics.Statistics(split.training, schema, cache, objective.lists)
        given = [*entries, *(split.validation if traces.validation else [])]
        selection.announce_numbering(given, counted.numbering)
        vocabulary = builder.build(counted)
        normalizer = normalization.Normalizer(vocabulary)
        fitted = baselines.fit(counted, vocabulary, normalizer)
        kept = sample.take(split.validation or split.training, vocabulary)
        self.run = run = run_lib.Run(folder, data, vocabulary, normalizer, fitted, kept)
        self.split = split

        shape = None
        if settings.static_shapes:
            size = min(settings.batch_size, index.count_decisions(split.training))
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
        )
        self.step = self._new_step()
        self.local_model = model = run.new_model()
        self.evaluator: evaluation.Evaluator | None = None
        if split.validation:
            self.evaluator = evaluation.Evaluator(run, model, split.validation, cache)
        chosen = {"train": vars(settings), "losses": objective.loss_names}
        in_force = config.in_force(
            chosen | {"model": vars(pretraining.ModelSettings())}
        )
        version = config.bundled_version(folder)
        self.description = run_lib.Description(_describe(split), in_force, version)
        config.announce_unused()

    def _new_step(self) -> step_lib.Step:
        keras.utils.set_random_seed(self.settings.seed % 2**32)
        with self.devices.scope():
            model = self.run.new_model(self.settings.precision)
        step = step_lib.Step(
            model=model,
            measure=lambda batch: model.measure(model(batch, training=True), batch),
            terms=model.objective.terms,
            batch_spec=lambda: self.pipeline.element_spec,
            settings=self.settings,
            devices=self.devices,
        )
        if pretraining.ModelSettings().heads:  # A faulty one should leave no run.
            with tf.device(self.devices.host):
                step.function.get_concrete_function()
        return step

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


def _has_outcomes(entries: Sequence[index.Entry]) -> bool:
    return any(features.OUTCOME in entry.contents.state for entry in entries)


def _without_reward(objective: pretraining.Objective) -> pretraining.Objective:
    remedy = "generate_default_trace --trials records them"
    if len(objective.on) == 1:
        raise errors.UserError(
            f"only the reward head is on, and no training decision has an outcome. "
            f"{remedy}."
        )
    _log.info(
        "The reward head is off, as no training decision has an outcome; %s.", remedy
    )
    with gin.unlock_config():
        gin.bind_parameter("loss_weights.reward", 0.0)
    return pretraining.Objective()


def _static_shape(
    batch_size: int,
    streak: int,
    counted: statistics.Statistics,
    place: pipeline.WorkerPlace,
) -> packing.StaticShape:
    # Which worker has a streak is a matter of chance, so allow three deviations.
    chance = 1 / place.workers
    spread = math.sqrt(batch_size * streak * chance * (1 - chance))
    size = math.ceil(min(batch_size * chance + 3 * spread, batch_size) / place.replicas)
    instructions = counted.batch_instructions(size, streak)
    return packing.StaticShape.holding(size, instructions, counted.schema)


def _describe(split: split_lib.Split) -> dict[str, object]:
    described: dict[str, object] = {"validation": split.description}
    for part in ("training", "validation"):
        entries = getattr(split, part)
        described[f"{part}_decisions"] = index.count_decisions(entries)
        described[f"{part}_hash"] = index.identify(entries)
        described[f"{part}_labels"] = index.identify_labels(entries)
    return described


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
