"""The steps of `pretrain` that come before training. None of them writes anything."""

import dataclasses
import logging
import math
import pathlib
from collections.abc import Iterator, Sequence

import keras
import tensorflow as tf

from compiler_opt.base import errors, files, workers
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
    sources,
    statistics,
    vocabulary_builder,
)
from compiler_opt.data import pairs as pairs_lib
from compiler_opt.data import settings as data_settings
from compiler_opt.data import split as split_lib
from compiler_opt.formats import label_files, provenance
from compiler_opt.model import objective as objective_lib
from compiler_opt.model import pretraining, range_heads
from compiler_opt.pretraining import evaluation, starting
from compiler_opt.pretraining import run as run_lib
from compiler_opt.schema import features
from compiler_opt.schema import labels as labels_lib
from compiler_opt.trace import index, index_cache
from compiler_opt.training import devices as devices_lib
from compiler_opt.training import settings as settings_lib
from compiler_opt.training import step as step_lib

_log = logging.getLogger(__name__)
# The instructions that a step's batch of labels has room for, for each of its rows.
_PLACES_A_LABEL = {labels_lib.RANGE: 16, labels_lib.FUNCTION: 128}
_LACKING = {
    features.DECISIONS: "the training split has only live ranges, and no decision",
    features.LIVE_RANGES: "the training split has no live ranges; "
    "generate_default_trace --ranges records them",
    features.PAIRS: "the training split has no two functions that were each built at "
    "two levels, such as -O3 and -Oz",
}


@dataclasses.dataclass(frozen=True)
class RunSettings:
    """The gin config as values. The objective has a head for each of the labels."""

    train: settings_lib.TrainSettings
    data: data_settings.DataSettings
    vocabulary: vocabulary_builder.VocabularyBuilder
    masking: masking.Masking
    objective: objective_lib.Objective

    @property
    def cache_dir(self) -> pathlib.Path | None:
        return files.local_path(self.train.cache_dir) if self.train.cache_dir else None


def read_settings(labels: label_files.LabelFiles | None) -> RunSettings:
    """Checks the gin config, so that a mistake need not wait for the traces."""
    named = objective_lib.with_head_names(labels.labels) if labels else ()
    return RunSettings(
        train=settings_lib.TrainSettings(),
        data=data_settings.DataSettings(),
        vocabulary=vocabulary_builder.VocabularyBuilder(),
        masking=masking.configured(),
        objective=objective_lib.configured(named),
    )


@dataclasses.dataclass(frozen=True)
class TrainingCorpus:
    """The checked traces.

    Attributes:
        split: Their records, for training and for validation.
        counted: What the training split holds.
        labels: The user's rows to train on and to validate on, if there are any.
        pool: Works on them.
    """

    split: split_lib.Split
    counted: statistics.Statistics
    labels: tuple[labelled.LabelledRows, labelled.LabelledRows] | None
    pool: workers.Pool


def read_traces(
    request: starting.Request, settings: RunSettings, start: starting.Start
) -> TrainingCorpus:
    """Checks the traces, finds the labels in them, splits them, and counts."""
    traces, data, parent = request.traces, settings.data, start.parent

    def read(patterns: Sequence[str]) -> list[index.Entry]:
        return index_cache.build(
            patterns,
            traces.skip_bad_records,
            settings.cache_dir,
            data.ranges,
            traces.pool,
        )

    entries, lists = read(traces.training), settings.objective.lists
    schema = selection.choose_schema(
        entries, data, lists, parent.schema if parent else None
    )
    given = read(traces.validation) if traces.validation else []
    matched = []
    if request.labels:
        matched = label_matching.match(request.labels, [*entries, *given])
    counts = {one.entry.place: len(one.values) for one in matched}
    fraction = data.validation_fraction
    resumes = start.validation_hash is not None
    split = (
        older_splits.of_entries(entries, given, fraction, counts) if resumes else None
    )
    if not split or start.validation_hash not in starting.hashes_of(split.validation):
        split = split_lib.of_entries(entries, given, fraction, counts, start.inherited)
    selection.check_schema(split.validation, schema)
    if not split.validation:
        settings.train.check_needs_no_validation(split.description)
    counted = statistics.Statistics(
        split.training,
        schema,
        settings.cache_dir,
        lists,
        parent.opcodes.numbering if parent else None,
        traces.pool,
    )
    selection.check_numbering([*entries, *given], counted.numbering)
    labels = None
    if matched:
        rows = labelled.LabelledRows.of(matched)
        labels = rows.among(split.training), rows.among(split.validation)
    return TrainingCorpus(split, counted, labels, traces.pool)


def find_idle_heads(
    objective: objective_lib.Objective, corpus: TrainingCorpus
) -> list[str]:
    """Returns the heads that the training split has nothing for, and says why."""
    idle: list[str] = []
    for names, cause in _causes_of_idleness(objective, corpus.split.training):
        if names := [n for n in names if n in objective.on and n not in idle]:
            idle += names
            which = f"{', '.join(names)} head{' is' if len(names) == 1 else 's are'}"
            if len(idle) == len(objective.on):
                raise errors.UserError(f"only the {which} on, and {cause}.")
            _log.info("The %s off, as %s.", which, cause)
    return idle


def _causes_of_idleness(
    objective: objective_lib.Objective, entries: Sequence[index.Entry]
) -> Iterator[tuple[list[str], str]]:
    kinds = {*index.by_kind(entries), features.LABELLED}
    if range_heads.MATCHING in objective.on and len(pairs_lib.find(entries)) > 1:
        kinds.add(features.PAIRS)
    lists = {entry.contents.state for entry in entries}
    if not any(features.FACTS.keys() <= own for own in lists):
        yield [range_heads.FACTS], _LACKING[features.LIVE_RANGES]
    lacking = {
        name: head.learns_from[0]
        for name, head in objective.on.items()
        if kinds.isdisjoint(head.learns_from)
    }
    for kind, cause in _LACKING.items():
        yield [name for name in lacking if lacking[name] == kind], cause
    if not any(features.OUTCOME in own for own in lists):
        remedy = "generate_default_trace --trials records them"
        yield ["reward"], f"no training decision has an outcome; {remedy}"


def fit_run(
    request: starting.Request,
    settings: RunSettings,
    corpus: TrainingCorpus,
    idle: Sequence[str],
    start: starting.Start,
) -> run_lib.Run:
    """Fits the vocabulary, the baselines and the labels to the training split."""
    split, objective = corpus.split, settings.objective.without(idle)
    vocabulary = settings.vocabulary.build(corpus.counted, start.parent)
    normalizer = normalization.Normalizer(vocabulary)
    learned = []
    if corpus.labels:
        learned = corpus.labels[0].entries
        for head in objective.labelled.values():
            head.label = labelled.fitted(head.label, corpus.labels[0], request.labels)
    labels = [head.label for head in objective.labelled.values()]
    return run_lib.Run(
        folder=request.folder,
        data=settings.data,
        vocabulary=vocabulary,
        normalizer=normalizer,
        baselines=baselines.fit(
            corpus.counted, vocabulary, normalizer, objective.lists
        ),
        sample=sample.take(split.validation or split.training, vocabulary),
        objective=objective,
        idle_heads=tuple(idle),
        trained_on=start.inherited
        | provenance.Provenance.of(split.training, learned, labels),
    )


@dataclasses.dataclass(frozen=True)
class Dataset:
    """What a run trains on.

    Attributes:
        pipeline: Makes each step's batches.
        labels: The user's rows to train on, if any; likewise `held_out_labels`.
        only_labels: Whether no head but those of the labels is trained.
    """

    pipeline: pipeline.Pipeline
    labels: sources.InMemory | None
    held_out_labels: sources.InMemory | None
    only_labels: bool


def make_dataset(
    run: run_lib.Run,
    settings: RunSettings,
    corpus: TrainingCorpus,
    start: starting.Start,
    place: pipeline.WorkerPlace,
) -> Dataset:
    """Returns the pipeline, with a source for each kind of example in use."""
    train, heads = settings.train, run.objective.on.values()
    labels, held_out = _sources_of_labels(run, train, corpus)
    # The other heads have had their training, and only slow the labels' down.
    only_labels = bool(start.parent and held_out) and not (
        train.full_run or objective_lib.ModelSettings().heads
    )
    kinds = {kind for head in heads for kind in head.learns_from if not only_labels}
    drawn: dict[str, pipeline.Drawn] = {features.LABELLED: labels} if labels else {}
    if features.PAIRS in kinds:
        drawn |= _pairs(run, corpus.split.training, train.static_shapes)
    hiding = settings.masking if "mlm" in run.objective.on else masking.NONE
    batcher = batching.Batcher(
        run.vocabulary, run.normalizer, hiding, run.data.row_kinds
    )
    stored = {
        kind: pipeline.on_disk(
            kind,
            entries,
            dataclasses.replace(
                batcher,
                static_shape=_static_shape(kind, entries, settings, corpus, place),
            ),
            train.batch_size,
            run.data,
            shuffle=True,
            lists=run.objective.lists,
            place=place,
            cache_dir=settings.cache_dir,
            pool=corpus.pool,
        )
        for kind, entries in index.by_kind(corpus.split.training).items()
        if kind in kinds
    }
    made = pipeline.Pipeline(stored, drawn, place)
    return Dataset(made, labels, held_out, only_labels)


def _sources_of_labels(
    run: run_lib.Run, train: settings_lib.TrainSettings, corpus: TrainingCorpus
) -> tuple[sources.InMemory | None, sources.InMemory | None]:
    if not corpus.labels:
        return None, None
    training, validation = corpus.labels
    store = sources.RangeStore(training.table.functions, run.plain_batcher)
    size = min(train.batch_size, len(training))
    places = size * max(_PLACES_A_LABEL[label.level] for label in run.labels)
    return (
        dataclasses.replace(
            training.items(run.labels, store),
            batch_size=size,
            places=max(places, sources.InMemory.places, store.row_length),
            is_static=train.static_shapes,
        ),
        validation.items(run.labels, store) if validation else None,
    )


def _pairs(
    run: run_lib.Run, entries: Sequence[index.Entry], is_static: bool = False
) -> dict[str, pairs_lib.Pairs]:
    if not (functions := pairs_lib.find(entries)):
        return {}
    places = range_heads.RangeHeads().instructions
    found = pairs_lib.Pairs(entries, functions, run.plain_batcher, places, is_static)
    return {features.PAIRS: found}


def _static_shape(
    kind: str,
    entries: Sequence[index.Entry],
    settings: RunSettings,
    corpus: TrainingCorpus,
    place: pipeline.WorkerPlace,
) -> packing.StaticShape | None:
    """Returns a shape that holds nearly every batch of this kind, if one is needed."""
    if not settings.train.static_shapes:
        return None
    scale, streak = settings.data.examples_per_decision(kind), settings.data.streak
    examples = sum(entry.examples for entry in entries)
    batch_size = min(settings.train.batch_size * scale, examples)
    # Which worker has a streak is a matter of chance, so allow three deviations.
    chance = 1 / place.workers
    spread = math.sqrt(batch_size * streak * scale * chance * (1 - chance))
    size = math.ceil(min(batch_size * chance + 3 * spread, batch_size))
    schema = corpus.counted.schema
    if kind == features.LIVE_RANGES:
        schema = dataclasses.replace(schema, columns=1)
    instructions = corpus.counted.batch_instructions(size, streak, kind)
    whole = packing.StaticShape.holding(size, instructions, schema)
    return whole.divided(place.replicas, schema)


def make_step(
    run: run_lib.Run,
    settings: settings_lib.TrainSettings,
    dataset: Dataset,
    devices: devices_lib.Devices,
) -> step_lib.Step:
    """Builds the model on the devices, and the step that lowers its heads' losses."""
    keras.utils.set_random_seed(settings.seed % 2**32)
    with devices.scope():
        model = run.new_model(settings.precision)
    terms = dict(model.objective.terms)
    if dataset.only_labels:
        terms = {name: term for name, term in terms.items() if term.is_label}
        for name, head in model.objective.on.items():
            head.layer.trainable = name in terms
    step = step_lib.Step(
        model=model,
        measure=model.training_sums,
        terms=terms,
        batch_spec=lambda: dataset.pipeline.spec,
        settings=settings,
        devices=devices,
    )
    if objective_lib.ModelSettings().heads:  # A faulty one should leave no run.
        with tf.device(devices.host):
            step.function.get_concrete_function()
    return step


def local_model(
    run: run_lib.Run,
    step: step_lib.Step,
    settings: settings_lib.TrainSettings,
    devices: devices_lib.Devices,
) -> pretraining.PretrainingModel:
    """Returns the model to validate and export: in float32, outside any strategy."""
    is_plain = devices.strategy is tf.distribute.get_strategy()
    return (
        step.model if is_plain and settings.precision == "float32" else run.new_model()
    )


def make_evaluator(
    run: run_lib.Run,
    model: pretraining.PretrainingModel,
    settings: RunSettings,
    corpus: TrainingCorpus,
    dataset: Dataset,
) -> evaluation.Evaluator | None:
    """Returns what validates the heads that are trained, if anything is held out."""
    if not corpus.split.validation:
        return None
    entries = [] if dataset.only_labels else corpus.split.validation
    pairs = _pairs(run, entries) if features.PAIRS in dataset.pipeline.drawn else {}
    return evaluation.Evaluator(
        run,
        model,
        entries,
        labels=dataset.held_out_labels,
        pairs=pairs.get(features.PAIRS),
        cache_dir=settings.cache_dir,
        pool=corpus.pool,
    )
