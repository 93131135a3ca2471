"""Compiles your code by default and with a policy, and compares the two."""

import logging

from compiler_opt.base import errors, symbols
from compiler_opt.clang import parts
from compiler_opt.cli import cluster_flags, corpus_flags, options, outputs, policy_flags
from compiler_opt.formats import results
from compiler_opt.measure import estimates, scorecard

_log = logging.getLogger(__name__)


def define_flags(flags: options.Options) -> None:
    policy_flags.define(flags, "The policy to evaluate", required=True)
    corpus_flags.define(flags, several=True)
    cluster_flags.define(flags, "compile")
    corpus_flags.define_naming(flags)
    flags.text("output", "A JSON file for the metrics, with each function's.")
    outputs.define_overwrite(flags)


def run(values: options.Values) -> None:
    key_filter = corpus_flags.pattern(values, "key_filter")
    policy = policy_flags.load(values)
    corpora = corpus_flags.load_corpora(values, values.data_path, values.project)
    kind, inputs = results.SCORES, corpus_flags.inputs(values, corpora)
    output = outputs.Output(
        values, "output", kind.name, kind.read, lambda: [*policy.files, *inputs]
    ).file_if_given(compiles=True)
    pool = cluster_flags.pool(values)
    compiler = corpus_flags.find_compiler(values)
    _log.info(
        "Compiling %d module(s) three times with %s.",
        sum(len(corpus.modules) for corpus in corpora),
        compiler.clang.path,
    )
    with parts.folder_for(output) as folder:
        compared = estimates.compare(
            corpora, compiler, policy, pool, folder, key_filter
        )
        metrics = scorecard.of(compared)
        if output:
            results.SCORES.write(output, {"policy": policy.identity, **metrics})
    losers = [row["function"] for row in scorecard.hottest_losers(metrics)]
    print(scorecard.text(metrics, symbols.demangled(losers, compiler.clang.folder)))
    if failed := metrics["failed_modules"]:
        print(f"{len(failed)} of {len(compared)} module(s) failed and are left out.")
    if broken := [one for one in compared if one.default and one.error]:
        raise errors.UserError(
            f"{len(broken)} module(s), such as {broken[0].module}, compile by default "
            f"but not with {values.policy_path}, as shown above. Do not build with it."
        )
