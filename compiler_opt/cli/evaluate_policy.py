"""Compiles your code by default and with a policy, and compares the two."""

import logging

from absl import flags

from compiler_opt.base import errors, files
from compiler_opt.cli import corpus_flags, outputs, policy_flags
from compiler_opt.driver import comparison, scorecard, symbols

_log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    policy_flags.define(values, "The policy to evaluate", required=True)
    corpus_flags.define(values, several=True)
    corpus_flags.define_naming(values)
    flags.DEFINE_string(
        "output",
        None,
        "A JSON file for the figures, with those of each function.",
        flag_values=values,
    )


def run(values: flags.FlagValues) -> None:
    key_filter = corpus_flags.pattern(values, "key_filter")
    policy, output = policy_flags.load(values), None
    if values.output:
        inputs = [*values.data_path, *policy.files]
        output = outputs.file("output", values.output, outputs.SCORES, inputs)
    corpora = corpus_flags.load_corpora(values, values.data_path, values.project)
    compiler = corpus_flags.find_compiler(values)
    _log.info(
        "Compiling %d module(s) three times with %s.",
        sum(len(corpus.modules) for corpus in corpora),
        compiler.clang.path,
    )
    compared = comparison.compare(
        corpora, compiler, [policy], corpus_flags.num_workers(values), key_filter
    )
    figures = scorecard.of(compared)
    if output:
        files.write_json(output, {"policy": policy.identity, **figures})
    losers = [row["function"] for row in scorecard.hottest_losers(figures)]
    print(scorecard.text(figures, symbols.demangled(compiler.clang, losers)))
    if failed := figures["failed_modules"]:
        print(f"{len(failed)} of {len(compared)} module(s) failed and are left out.")
    if broken := [one for one in compared if one.default and one.error]:
        raise errors.UserError(
            f"{len(broken)} module(s), such as {broken[0].module}, compile by default "
            f"but not with {values.policy_path}, as shown above. Do not build with it."
        )
