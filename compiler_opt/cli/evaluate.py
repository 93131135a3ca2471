"""Measures trained runs on traces, beside trivial baselines."""

from absl import flags

from compiler_opt.base import errors, files
from compiler_opt.cli import outputs, shared

FORMAT_VERSION = 1


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string(
        "root_dir",
        None,
        "The run's folder. Required; repeat it for several runs and their ensemble.",
        flag_values=values,
        required=True,
    )
    shared.define_checkpoint(values, "evaluate")
    shared.define_traces(values, "trace", "The traces to evaluate on")
    flags.DEFINE_string(
        "output", None, "A JSON file to write the metrics to.", flag_values=values
    )
    flags.DEFINE_string(
        "predictions",
        None,
        "A CSV file to write each decision's predicted action to.",
        flag_values=values,
    )


def run(values: flags.FlagValues) -> None:
    folders = [
        shared.trained_run(text, lambda: shared.target_of_traces(values))
        for text in values.root_dir
    ]
    output, csv_path = (
        outputs.file(flag, text, kind, values.trace) if text else None
        for flag, text, kind in (
            ("output", values.output, outputs.METRICS),
            ("predictions", values.predictions, outputs.PREDICTIONS),
        )
    )
    if output and csv_path and output.resolve() == csv_path.resolve():
        raise errors.UserError(
            f"--output and --predictions both name {output}. Name two."
        )
    shared.start_tensorflow()
    from compiler_opt.pretraining import ensemble, predictions
    from compiler_opt.schema import figures
    from compiler_opt.trace import index

    members = [ensemble.Member.load(folder, values.checkpoint) for folder in folders]
    entries = index.build(values.trace, values.skip_bad_records)
    if csv_path:
        ensemble.check_predicts_actions(members)
    result = ensemble.evaluate(members, entries)

    what = f"The {values.checkpoint} checkpoint"
    where = f"on {result.together['decisions']:,} decisions:"
    stored: dict[str, object] = {"format_version": FORMAT_VERSION}
    if len(members) == 1:
        print(f"{what} (step {members[0].step}), {where}")
        print(figures.table(result.together))
        stored |= {"step": members[0].step, **result.together}
    else:
        runs = [{"root_dir": str(m.run.folder.root), "step": m.step} for m in members]
        for number, one in enumerate(runs, 1):
            print(f"Run {number} is {one['root_dir']}, at step {one['step']}.")
        summaries = ensemble.mean_and_spread(result.apart)
        print(f"{what}s, {where}")
        print(
            figures.comparison(result.apart, summaries | {"ensemble": result.together})
        )
        stored |= {**result.together, **summaries}
        stored["runs"] = [a | b for a, b in zip(runs, result.apart, strict=True)]
    if output:
        files.write_json(output, stored)
    if csv_path:
        predictions.write(csv_path, entries, result.choices)
