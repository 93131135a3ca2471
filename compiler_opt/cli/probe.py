"""Measures what encoders are worth on new tasks, beside the plain alternatives."""

import functools
import logging
import typing
from collections.abc import Collection, Iterator, Mapping, Sequence

from compiler_opt.base import errors
from compiler_opt.cli import options, outputs, shared
from compiler_opt.formats import export_files, pretrained, provenance, results
from compiler_opt.runs import folders
from compiler_opt.schema import features, probe_tables
from compiler_opt.trace import finding, index

if typing.TYPE_CHECKING:
    from compiler_opt.data import range_table
    from compiler_opt.probe import probing

_log = logging.getLogger(__name__)


def define_flags(flags: options.Options) -> None:
    flags.texts(
        "encoder",
        "An export, or the folder of a run of train_semisupervised. The default is "
        f"{pretrained.GENERAL_WORD}.",
    )
    shared.define_traces(flags, "trace", "Traces with --ranges, to take labels from")
    flags.texts(
        "eval_trace",
        "The traces to score on. Without it, some projects of --trace are held out.",
    )
    flags.texts(
        "labels", "A CSV or Parquet file of your own labels, each a further task."
    )
    flags.text("output", "A JSON file to write the scores to, which report draws.")
    outputs.define_overwrite(flags)
    known = probe_tables.REPRESENTATIONS
    flags.texts(
        "representation",
        f"Only this one of {', '.join(known)}. An encoder brings its rival, plain.",
        known,
    )
    flags.check(
        "representation",
        lambda given: set(given) <= set(known),
        f"choose from {', '.join(known)}",
    )
    flags.integer(
        "effort",
        "Multiplies the samples of labels, and the steps of training on all of them.",
        default=1,
        high=100,
    )


def run(values: options.Values) -> None:
    sides = [
        finding.find(side) if side else [] for side in (values.trace, values.eval_trace)
    ]
    target = functools.cache(
        lambda: shared.target_of_files(sides[0], values.skip_bad_records)
    )
    names = list(dict.fromkeys(values.encoder)) or [pretrained.for_questions(target)]
    exports = [export_files.named(n, target) for n in names]
    labels = shared.read_labels(values, for_training=True)
    output = outputs.Output(
        values,
        "output",
        results.PROBE.name,
        results.PROBE.read,
        lambda: [*sides[0], *sides[1], *values.labels],
    ).file_if_given()
    asked_names = {label.name for label in labels.labels} if labels else set()
    trained_on = _trained_on(exports, set() if values.eval_trace else asked_names)
    shared.start_tensorflow()
    from compiler_opt.data import label_matching, labelled, range_table
    from compiler_opt.probe import probing, tasks
    from compiler_opt.probe import sides as sides_lib
    from compiler_opt.runtime import encoder

    given = [
        index.of_files(paths, values.skip_bad_records) if paths else []
        for paths in sides
    ]
    candidates = sides_lib.Candidates(given[0], given[1], trained_on)
    entries = candidates.entries
    for export in exports:
        for one in {(e.contents, id(e.numbering)): e for e in entries}.values():
            offered = {features.OPCODE, *one.contents.instruction}
            encoder.check(
                export, one.numbering, offered, one.place.path, needs_context=True
            )
    matched = label_matching.match(labels, entries) if labels else []
    splits = [candidates.by_project()]
    if labels:
        splits.append(candidates.by_function({one.entry.place for one in matched}))
    candidates.warn_of_shared_projects(splits)
    table = range_table.RangeTable([*index.read_showing("reading", entries)])
    asked = list(tasks.built_in(table, splits[0]))
    if labels:
        rows = labelled.LabelledRows.of(matched, table)
        asked += tasks.of_labels(labels.labels, rows, splits[1])
    # Matching learns nothing from the labelled side, so that need not be left out.
    among = splits[0].scored if values.eval_trace else candidates.is_unseen
    how = "; ".join(dict.fromkeys(one.description for one in splits))
    print(f"Probing {index.amount(entries)}; {how}.", flush=True)
    probe = probing.Probe(
        asked, tasks.matching(table, among), values.effort, ", ".join(values.trace)
    )
    runs = {name: shared.trained_run(name, target) for name in names}
    kinds = {*values.representation, *["plain"] * ("encoder" in values.representation)}
    for name, way in _ways(runs, kinds, table, probe.most_outputs):
        probe.add(name, way)
    stored = probe.results()
    for name, task in stored["tasks"].items():
        print("\n" + probe_tables.table(name, stored["about"][name], task))
    if output:
        described = {"encoders": names, "split": how, "effort": values.effort}
        results.PROBE.write(output, described | stored)


def _trained_on(
    exports: Sequence[export_files.Export], labels: set[str]
) -> provenance.Provenance:
    """Returns all that the encoders learned from. They must have recorded `labels`."""
    whole = provenance.Provenance()
    for export in exports:
        if learned := labels & export.trained_on.unrecorded_labels:
            raise errors.UserError(
                f"{export.folder} was trained on the label {min(learned)!r}, and does "
                "not say on which functions. Train it again, or give an --eval_trace."
            )
        if export.trained_on.has_gaps:
            _log.warning(
                "%s does not say all that it was trained on, as runs since release 0.5 "
                "do. Scores on that code flatter it.",
                export.folder,
            )
        whole |= export.trained_on
    return whole


def _ways(
    runs: Mapping[str, folders.RunFolder],
    kinds: Collection[str],
    table: "range_table.RangeTable",
    outputs: int,
) -> Iterator[tuple[str, "probing.Vectors | probing.Trainable"]]:
    """Yields each representation. Those of a further encoder have its name too."""
    from compiler_opt.data import plain
    from compiler_opt.pretraining import loading
    from compiler_opt.probe import networks, probing

    for number, (name, folder) in enumerate(runs.items()):
        found = loading.encoder_in(folder, "best")
        network = networks.Network(found, table, outputs)
        vectors = network.frozen(network.pretrained)
        ways: dict[str, probing.Vectors | probing.Trainable] = {
            "encoder": vectors,
            "fine_tuned": probing.Trainable(network, vectors),
            "untrained": network.frozen(network.untrained),
            "scratch": probing.Trainable(network),
        }
        if "histogram" in kinds and not number:
            ways["histogram"] = plain.OpcodeHistogram(table)
        if "summary" in kinds:
            inputs = found.vocabulary.schema.instruction
            ways["summary"] = plain.FeatureSummary(table, inputs)
        if "plain" in kinds and not number:
            ways["plain"] = plain.PlainFeatures(table)
        for kind, way in ways.items():
            if kind in kinds:
                yield kind + f":{name}" * bool(number), way
