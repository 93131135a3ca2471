"""Measures trained encoders on traces, beside trivial baselines."""

import os
import pathlib

from compiler_opt.base import errors
from compiler_opt.cli import options, outputs, shared
from compiler_opt.formats import results
from compiler_opt.trace import finding

_NOWHERE = pathlib.Path(os.devnull)


def define_flags(flags: options.Options) -> None:
    flags.texts(
        "root_dir",
        "The run's folder. With several, their ensemble is measured too.",
        needs="a folder",
    )
    shared.define_checkpoint(flags, "evaluate")
    shared.define_traces(flags, "trace", "The traces to evaluate on")
    flags.texts(
        "labels", "A CSV or Parquet file of labels, for a run that learned them."
    )
    flags.text("output", "A JSON file to write the metrics to.")
    flags.text(
        "predictions", "A CSV file to write each decision's predicted action to."
    )
    outputs.define_overwrite(flags)


def run(values: options.Values) -> None:
    folders = [
        shared.trained_run(text, lambda: shared.target_of_traces(values))
        for text in values.root_dir
    ]
    labels = shared.read_labels(values, for_training=False)

    def traces() -> list[object]:
        return [*finding.find(values.trace), *values.labels]

    output, csv_path = (
        outputs.Output(values, flag, kind, read, traces).file_if_given()
        for flag, kind, read in (
            ("output", results.EVALUATION.name, results.EVALUATION.read),
            ("predictions", "a file of predictions", results.check_predictions),
        )
    )
    if output and csv_path and output.resolve() == csv_path.resolve() != _NOWHERE:
        raise errors.UserError(
            f"--output and --predictions both name {output}. Name two."
        )
    shared.start_tensorflow()
    from compiler_opt.pretraining import ensemble
    from compiler_opt.schema import metric_tables
    from compiler_opt.trace import index

    members = [ensemble.Member.load(folder, values.checkpoint) for folder in folders]
    entries = index.build(values.trace, values.skip_bad_records)
    if csv_path:
        ensemble.check_predicts_actions(members)
    result = ensemble.evaluate(members, entries, labels)

    what = f"The {values.checkpoint} checkpoint"
    where = f"on {index.amount(entries)}:"
    stored: results.Metrics = {}
    if len(members) == 1:
        print(f"{what} (step {members[0].step}), {where}")
        print(metric_tables.table(result.together))
        stored |= {"step": members[0].step, **result.together}
    else:
        runs = [{"root_dir": str(m.run.folder.root), "step": m.step} for m in members]
        for number, one in enumerate(runs, 1):
            print(f"Run {number} is {one['root_dir']}, at step {one['step']}.")
        summaries = ensemble.mean_and_spread(result.apart)
        print(f"{what}s, {where}")
        print(
            metric_tables.comparison(
                result.apart, summaries | {"ensemble": result.together}
            )
        )
        stored |= {**result.together, **summaries}
        stored["runs"] = [a | b for a, b in zip(runs, result.apart, strict=True)]
    if output:
        results.EVALUATION.write(output, stored)
    if csv_path:
        results.write_predictions(csv_path, result.choices.rows(entries))
