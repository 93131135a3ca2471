"""Shows runs and policies' scores as one HTML file, which needs no network."""

import dataclasses
import typing

from absl import flags

from compiler_opt.base import files
from compiler_opt.cli import outputs, shared

if typing.TYPE_CHECKING:
    from compiler_opt.report import reading


def define_flags(values: flags.FlagValues) -> None:
    for name, purpose in {
        "root_dir": "The folder of a run of train_semisupervised, train_policy or "
        "tune, or the word pretrained",
        "scores": "A JSON file from evaluate_policy or compare",
        "trace": "Traces to measure pretraining runs on, in place of their validation",
    }.items():
        flags.DEFINE_multi_string(
            name, [], f"{purpose}. May be repeated.", flag_values=values
        )
    flags.DEFINE_string(
        "output", None, "The HTML file to write. Required.", flag_values=values
    )
    flags.register_validator(
        "output",
        lambda name: bool(name) and name.lower().endswith((".html", ".htm")),
        "name a file such as report.html",
        flag_values=values,
    )


def run(values: flags.FlagValues) -> None:
    if not values.root_dir and not values.scores:
        raise flags.Error("there is nothing to report. Give --root_dir or --scores.")
    inputs = [*values.scores, *values.trace]
    output = outputs.file("output", values.output, outputs.REPORT, inputs)
    print(f"Making {output}.", flush=True)
    from compiler_opt.report import page, reading

    found = [reading.run(text) for text in values.root_dir]
    found += [reading.scores(files.local_path(text)) for text in values.scores]
    runs = [one for one in found if isinstance(one, reading.Pretraining)]
    if values.trace and not runs:
        raise flags.Error("--trace needs the --root_dir of a pretraining run.")
    if values.trace:
        runs = _measure(runs, values.trace)
    policies = [one for one in found if isinstance(one, reading.Policy)]
    programs = [one for one in found if isinstance(one, reading.Measured)]
    files.write_bytes(output, page.render(runs, policies, programs))
    print(f"Wrote {output}.")


def _measure(
    runs: list["reading.Pretraining"], traces: list[str]
) -> list["reading.Pretraining"]:
    shared.start_tensorflow()
    from compiler_opt.data import selection
    from compiler_opt.pretraining import ensemble, evaluation, findings
    from compiler_opt.trace import index

    entries, measured = index.build(traces), []
    for one in runs:
        folder = shared.trained_run(one.name)
        member = ensemble.Member.load(folder, "best")
        vocabulary = member.run.vocabulary
        selection.check_schema(entries, vocabulary.schema)
        selection.announce_numbering(entries, vocabulary.opcodes.numbering)
        seen = findings.Findings(vocabulary.opcodes, member.step)
        figures, _ = evaluation.Evaluator(member.run, member.model, entries)(seen.add)
        measured.append(
            dataclasses.replace(
                one,
                figures=figures,
                measured_on=f"step {member.step}, on {', '.join(traces)}",
                findings=seen.to_json(),
            )
        )
    return measured
