"""From traces and gin's settings to everything that the training loop needs.

Nothing is written here, so bad input leaves no half-made run behind.
"""

import dataclasses
import logging
import math
import pathlib
from collections.abc import Sequence

import keras
import tensorflow as tf

from compiler_opt import __version__
from compiler_opt.base import errors, files
from compiler_opt.data import (
    baselines,
    batching,
    masking,
    normalization,
    pipeline,
    sample,
    selection,
    statistics,
    vocabulary_builder,
)
from compiler_opt.data import settings as data_settings
from compiler_opt.data import split as split_lib
from compiler_opt.model import losses, pretraining
from compiler_opt.runs import folders
from compiler_opt.trace import index, index_cache
from compiler_opt.training import configuration, evaluation, optimizers, schedules
from compiler_opt.training import devices as devices_lib
from compiler_opt.training import run as run_lib
from compiler_opt.training import settings as settings_lib
from compiler_opt.training import step as step_lib
from compiler_opt.training import team as team_lib

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Traces:
    """Files, folders or globs. Without `validation`, part of `training` is held out."""

    training: Sequence[str]
    validation: Sequence[str] = ()
    skip_bad_records: bool = False


@dataclasses.dataclass(frozen=True)
class Training:
    """A run that is ready for a step."""

    run: run_lib.Run
    description: run_lib.Description
    settings: settings_lib.TrainSettings
    plateau: schedules.Plateau
    split: split_lib.Split
    pipeline: pipeline.Pipeline
    step: step_lib.Step
    team: team_lib.Team
    # A float32 copy outside the strategy, for validation and export.
    local_model: pretraining.PretrainingModel
    evaluator: evaluation.Evaluator | None

    def shared_identity(self) -> object:
        """Returns what all the workers must have alike. Their paths may differ."""
        settings = dict(self.description.settings)
        del settings["train.cache_dir"], settings["vocabulary.directory"]
        stored = [entry.digest for entry in self.split.training]
        return settings, self.description.split, stored, self.run.vocabulary.parts()


def prepare(
    traces: Traces,
    folder: folders.RunFolder,
    devices: devices_lib.Devices,
    recipes: str = __version__,
) -> Training:
    # Settings first: a mistake in them should not wait for the traces to be read.
    settings, plateau = settings_lib.TrainSettings(), schedules.Plateau()
    data = data_settings.DataSettings()
    builder = vocabulary_builder.VocabularyBuilder()
    recipe = masking.configured()
    loss_weights, loss_choice = losses.LossWeights(), losses.LossChoice()
    if not loss_weights.mlm:
        recipe = dataclasses.replace(recipe, rate=0)
    cache_dir = files.local_path(settings.cache_dir) if settings.cache_dir else None

    entries = index_cache.build(traces.training, traces.skip_bad_records, cache_dir)
    schema = selection.choose_schema(entries, data)
    split = split_traces(entries, traces, data.validation_fraction, cache_dir)
    selection.check_schema(split.validation, schema)
    _check_validation(split, settings, plateau)
    counted = statistics.Statistics(split.training, schema, cache_dir)
    selection.announce_numbering(
        [*entries, *(split.validation if traces.validation else [])], counted.numbering
    )
    vocabulary = builder.build(counted)
    normalizer = normalization.Normalizer(vocabulary)
    fitted = baselines.fit(counted, vocabulary, normalizer)
    objective = losses.Objective(loss_weights, loss_choice, fitted)
    kept = sample.take(split.validation or split.training, vocabulary)
    run = run_lib.Run(folder, data, vocabulary, normalizer, fitted, objective, kept)

    shape = _static_shape(settings, data, split, counted, devices)
    batches = pipeline.Pipeline(
        split.training,
        batching.Batcher(vocabulary, normalizer, recipe, data.row_kinds, shape),
        settings.batch_size,
        data,
        shuffle=True,
        sharing=devices.sharing,
        cache_dir=cache_dir,
    )
    step = _step(run, settings, devices, batches)
    local_model, evaluator = run.new_model(), None
    if split.validation:
        evaluator = evaluation.Evaluator(run, local_model, split.validation, cache_dir)

    groups = {"train": settings, "losses": loss_choice}
    description = run_lib.Description(
        split={
            "training_decisions": batches.decisions,
            "training_hash": batches.identity(),
            "validation_decisions": index.count_decisions(split.validation),
            "validation_hash": index.identify(split.validation),
            "training_labels": index.identify_labels(split.training),
            "validation_labels": index.identify_labels(split.validation),
            "validation": split.description,
        },
        settings=configuration.in_force(
            groups | {"model": pretraining.ModelSettings()}
        ),
        recipes=recipes,
    )
    configuration.announce_unused()
    team = team_lib.Team(devices.strategy, devices.sharing)
    return Training(
        *(run, description, settings, plateau, split, batches),
        *(step, team, local_model, evaluator),
    )


def _check_validation(
    split: split_lib.Split,
    settings: settings_lib.TrainSettings,
    plateau: schedules.Plateau,
) -> None:
    for name, value in (
        ("train.target_loss", settings.target_loss),
        ("train.patience", settings.patience),
        ("plateau.patience", plateau.patience),
    ):
        if value is not None and not split.validation:
            raise errors.UserError(
                f"{name} needs a validation loss, and there is none: "
                f"{split.description}. Give --eval_trace, or set it to None."
            )


def _static_shape(
    settings: settings_lib.TrainSettings,
    data: data_settings.DataSettings,
    split: split_lib.Split,
    counted: statistics.Statistics,
    devices: devices_lib.Devices,
) -> batching.StaticShape | None:
    if not settings.static_shapes:
        return None
    batch_size = min(settings.batch_size, index.count_decisions(split.training))
    share = math.ceil(batch_size / devices.sharing.all_replicas)
    instructions = counted.batch_instructions(share, data.streak)
    return batching.StaticShape.holding(share, instructions, counted.schema)


def _step(
    run: run_lib.Run,
    settings: settings_lib.TrainSettings,
    devices: devices_lib.Devices,
    batches: pipeline.Pipeline,
) -> step_lib.Step:
    keras.utils.set_random_seed(settings.seed % 2**32)
    with tf.device(devices.host), devices.strategy.scope():
        model = run.new_model(settings.precision)
        optimizer = optimizers.new(settings.optimizer, settings.weight_decay)
        optimizer.build(model.trainable_variables)
    return step_lib.Step(
        model,
        optimizer,
        run.objective,
        settings.clip_norm,
        devices,
        batches.element_spec,
    )


def split_traces(
    entries: Sequence[index.Entry],
    traces: Traces,
    fraction: float,
    cache_dir: pathlib.Path | None = None,
) -> split_lib.Split:
    if not traces.validation:
        return split_lib.hold_out(entries, fraction)
    validation = index_cache.build(
        traces.validation, traces.skip_bad_records, cache_dir
    )
    trained_on = {entry.fingerprint for entry in entries}
    if shared := [entry for entry in validation if entry.fingerprint in trained_on]:
        _log.warning(
            "%d of the %d functions in --eval_trace are in --trace too (see %s), which "
            "flatters the validation figures.",
            len(shared),
            len(validation),
            shared[0].place,
        )
    return split_lib.Split(entries, validation, "from --eval_trace")
