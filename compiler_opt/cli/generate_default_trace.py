"""Compiles your code, and records the eviction decisions as a trace."""

import logging

from absl import flags

from compiler_opt.cli import corpus_flags, outputs, policy_flags
from compiler_opt.driver import collection, recording
from compiler_opt.trace import writing

_log = logging.getLogger(__name__)
_MOST_TRIALS = 1_000_000


def define_flags(values: flags.FlagValues) -> None:
    corpus_flags.define(values)
    flags.DEFINE_string(
        "output_path",
        None,
        "The trace to write, compressed if its name ends in .gz. Required.",
        flag_values=values,
    )
    flags.register_validator("output_path", bool, "a file is required", values)
    corpus_flags.define_naming(values)
    flags.DEFINE_enum(
        "layout",
        "compact",
        writing.LAYOUTS,
        "How instructions are stored; the default is compact.",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "trials",
        0,
        "How many other choices to try in each function, to record what they cost. "
        "They train the reward head. The default is none.",
        lower_bound=0,
        upper_bound=_MOST_TRIALS,
        flag_values=values,
    )
    policy_flags.define(values, "A policy to decide instead of LLVM", required=False)


def run(values: flags.FlagValues) -> None:
    output = outputs.file(
        "output_path", values.output_path, outputs.TRACE, [values.data_path]
    )
    key_filter = corpus_flags.pattern(values, "key_filter")
    policy = policy_flags.load(values) if values.policy_path else None
    (corpus,) = corpus_flags.load_corpora(values, [values.data_path], values.project)
    compiler = corpus_flags.find_compiler(values)
    recorder = recording.Recorder(
        compiler=policy.applied_by(compiler) if policy else compiler,
        project=corpus.project,
        layout=values.layout,
        compress=values.output_path.endswith(".gz"),
        key_filter=key_filter,
        policy=policy.identity if policy else None,
        trials=values.trials,
    )
    count = corpus_flags.num_workers(values)
    _log.info(
        "Compiling %d module(s) with %s, %d at a time.",
        len(corpus.modules),
        compiler.clang.path,
        count,
    )
    summary = collection.collect(corpus.modules, recorder, output, count)
    print(
        f"Wrote {summary.totals['decisions']:,} decisions of "
        f"{summary.totals['functions']:,} function(s) to {output}."
    )
    if values.trials:
        print(f"It has the outcomes of {summary.totals['trials']:,} trial(s).")
    print(f"{summary.modules()}.", *summary.remarks(), sep="\n")
