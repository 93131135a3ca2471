"""Shows what traces hold, or one decision from them."""

from compiler_opt.cli import options, shared


def define_flags(flags: options.Options) -> None:
    shared.define_traces(flags, "trace", "The traces to inspect")
    flags.integer(
        "decision",
        "Print this decision instead of the summary. They count from 0.",
        low=0,
    )


def run(values: options.Values) -> None:
    from compiler_opt.trace import finding, inspection

    paths = finding.find(values.trace)
    if values.decision is None:
        print(inspection.summarize(paths, values.skip_bad_records))
    else:
        print(inspection.show_decision(paths, values.skip_bad_records, values.decision))
