"""Shows why a policy changed a function: its cost, its decisions and its assembly."""

import logging

from compiler_opt.cli import corpus_flags, options, policy_flags
from compiler_opt.measure import explanation

_log = logging.getLogger(__name__)


def define_flags(flags: options.Options) -> None:
    policy_flags.define(flags, "The policy to explain", required=True)
    corpus_flags.define(flags)
    flags.text(
        "key_filter",
        "A regular expression that a function's symbol, or its C++ name, must start "
        "with. Without it, the functions that changed most are shown.",
    )
    flags.integer("max_functions", "How many functions to show.", 3)


def run(values: options.Values) -> None:
    key_filter = corpus_flags.pattern(values, "key_filter")
    policy = policy_flags.load(values)
    (corpus,) = corpus_flags.load_corpora(values, [values.data_path])
    compiler = corpus_flags.find_compiler(values)
    _log.info(
        "Compiling %d module(s) with %s.", len(corpus.modules), compiler.clang.path
    )
    for text in explanation.explain(
        modules=corpus.modules,
        compiler=compiler,
        policy=policy,
        key_filter=key_filter,
        num_workers=values.num_workers,
        max_functions=values.max_functions,
    ):
        print(text, end="\n\n")
