"""From traces and gin's settings to everything that the training loop needs.

Nothing is written here, so bad input leaves no half-made run behind.
"""

import dataclasses
import math
from collections.abc import Iterator

import keras
import tensorflow as tf

from compiler_opt.base import files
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
from compiler_opt.trace import index, index_cache
from compiler_opt.training import devices as devices_lib
from compiler_opt.training import settings as settings_lib
from compiler_opt.training import step as step_lib


@dataclasses.dataclass(frozen=True)
class Training:
    """A run that is ready for a step."""

    run: run_lib.Run
    description: run_lib.Description
    settings: settings_lib.TrainSettings
    split: split_lib.Split
    pipeline: pipeline.Pipeline
    step: step_lib.Step
    devices: devices_lib.Devices
    # A float32 copy outside the strategy, for validation and export.
    local_model: pretraining.PretrainingModel
    evaluator: evaluation.Evaluator | None

    def shared_identity(self) -> object:
        """Returns what all the workers must have alike. Their paths may differ."""
        settings = dict(self.description.settings)
        del settings["train.cache_dir"], settings["vocabulary.directory"]
        stored = sorted(entry.digest for entry in self.split.training)
        return settings, self.description.split, stored, self.run.vocabulary.parts()


def prepare(
    traces: split_lib.Traces, folder: folders.RunFolder, devices: devices_lib.Devices
) -> Training:
    # Settings first: a mistake in them should not wait for the traces to be read.
    settings, data = settings_lib.TrainSettings(), data_settings.DataSettings()
    builder = vocabulary_builder.VocabularyBuilder()
    hiding, objective = masking.configured(), pretraining.Objective()
    if "mlm" not in objective.on:
        hiding = dataclasses.replace(hiding, rate=0)
    cache_dir = files.local_path(settings.cache_dir) if settings.cache_dir else None

    entries = index_cache.build(traces.training, traces.skip_bad_records, cache_dir)
    schema = selection.choose_schema(entries, data, objective.lists)
    split = split_lib.of_traces(entries, traces, data.validation_fraction, cache_dir)
    selection.check_schema(split.validation, schema)
    if not split.validation:
        settings.check_needs_no_validation(split.description)
    counted = statistics.Statistics(split.training, schema, cache_dir, objective.lists)
    selection.announce_numbering(
        [*entries, *(split.validation if traces.validation else [])], counted.numbering
    )
    vocabulary = builder.build(counted)
    normalizer = normalization.Normalizer(vocabulary)
    run = run_lib.Run(
        folder=folder,
        data=data,
        vocabulary=vocabulary,
        normalizer=normalizer,
        baselines=baselines.fit(counted, vocabulary, normalizer),
        sample=sample.take(split.validation or split.training, vocabulary),
    )

    shape = None
    if settings.static_shapes:
        size = min(settings.batch_size, index.count_decisions(split.training))
        shape = _static_shape(size, data.streak, counted, devices.place)
    batches = pipeline.Pipeline(
        split.training,
        batching.Batcher(vocabulary, normalizer, hiding, data.row_kinds, shape),
        settings.batch_size,
        data,
        shuffle=True,
        place=devices.place,
        cache_dir=cache_dir,
        lists=objective.lists,
    )
    step = _step(run, settings, devices, batches)
    local_model, evaluator = run.new_model(), None
    if split.validation:
        evaluator = evaluation.Evaluator(run, local_model, split.validation, cache_dir)
    chosen = {
        "train": vars(settings),
        "losses": objective.loss_names,
        "model": vars(pretraining.ModelSettings()),
    }
    description = run_lib.Description(
        _describe(split), config.in_force(chosen), config.bundled_version(folder)
    )
    config.announce_unused()
    return Training(
        run=run,
        description=description,
        settings=settings,
        split=split,
        pipeline=batches,
        step=step,
        devices=devices,
        local_model=local_model,
        evaluator=evaluator,
    )


def _static_shape(
    batch_size: int, streak: int, counted: statistics.Statistics, place: pipeline.Place
) -> packing.StaticShape:
    # Which worker has a streak is a matter of chance, so allow three deviations.
    chance = 1 / place.workers
    spread = math.sqrt(batch_size * streak * chance * (1 - chance))
    size = math.ceil(min(batch_size * chance + 3 * spread, batch_size) / place.replicas)
    instructions = counted.batch_instructions(size, streak)
    return packing.StaticShape.holding(size, instructions, counted.schema)


def _step(
    run: run_lib.Run,
    settings: settings_lib.TrainSettings,
    devices: devices_lib.Devices,
    batches: pipeline.Pipeline,
) -> step_lib.Step:
    keras.utils.set_random_seed(settings.seed % 2**32)
    with devices.scope():
        model = run.new_model(settings.precision)
    step = step_lib.Step(
        model=model,
        measure=lambda batch: model.measure(model(batch, training=True), batch),
        terms=model.objective.terms,
        batch_spec=batches.element_spec,
        settings=settings,
        devices=devices,
    )
    if pretraining.ModelSettings().heads:  # A faulty one should leave no run behind.
        with tf.device(devices.host):
            step.function.get_concrete_function()
    return step


def _describe(split: split_lib.Split) -> dict[str, object]:
    described: dict[str, object] = {"validation": split.description}
    for part in ("training", "validation"):
        entries = getattr(split, part)
        described[f"{part}_decisions"] = index.count_decisions(entries)
        described[f"{part}_hash"] = index.identify(entries)
        described[f"{part}_labels"] = index.identify_labels(entries)
    return described


def check_resumes(training: Training) -> list[str]:
    """Returns the changes that the run in the folder accepts, or fails on others."""
    run, now = training.run, training.description
    stored = run_lib.load_description(run.folder)
    before = vocabulary_lib.load(run.folder.vocabulary)
    changes = list(_vocabulary_changes(before, run.vocabulary))
    for part in ("training", "validation"):
        # Version 1 hashed a large training split in the order of its files.
        in_order = index.identify(getattr(training.split, part), in_order=True)
        labels = now.split[f"{part}_labels"]
        if stored.split.get(f"{part}_hash") not in (
            now.split[f"{part}_hash"],
            in_order,
        ):
            then, count = (
                side.split.get(f"{part}_decisions") for side in (stored, now)
            )
            changes.append(f"the {part} decisions differ ({then} then, {count} now)")
        elif stored.split.get(f"{part}_labels", labels) != labels:  # Not in 0.1.
            changes.append(f"the {part} decisions have other labels")
    if run.baselines.lists != run_lib.load_baselines(run.folder).lists:
        changes.append("the labels that model.heads reads differ")
    return resuming.check(run.folder.root, stored.settings, now.settings, changes)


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
