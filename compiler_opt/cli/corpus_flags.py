"""The flags that say what to compile, and with what."""

import collections
import math
import re
import shlex
from collections.abc import Sequence

from absl import flags

from compiler_opt.base import files
from compiler_opt.driver import workers
from compiler_opt.llvm import compiler as compiler_lib
from compiler_opt.llvm import corpus, module

_SHARD = re.compile(r"([0-9]{1,9})/([0-9]{1,9})")


def define(
    values: flags.FlagValues, several: bool = False, required: bool = True
) -> None:
    def text(name: str, purpose: str) -> None:
        flags.DEFINE_string(name, None, purpose, flag_values=values)

    (flags.DEFINE_multi_string if several else flags.DEFINE_string)(
        "data_path",
        None,
        "What to compile: a compile_commands.json or its folder, an ml-compiler-opt "
        "corpus, or a file, folder or quoted glob of .c, .cc, .cpp, .ll and .bc "
        "files." + " Required." * required + " Repeat it for each project." * several,
        flag_values=values,
    )
    flags.register_validator(
        "data_path",
        lambda paths: bool(paths and all(paths)) or (paths is None and not required),
        "a path is required",
        values,
    )
    text("clang_path", "The compiler. The default is the newest suitable one on PATH.")
    flags.DEFINE_multi_string(
        "cflags",
        [],
        "Compiler flags, quoted as for a shell. They follow each module's own, which "
        "for loose files are -O2. May be repeated.",
        flag_values=values,
    )
    flags.DEFINE_multi_string(
        "delete_flags",
        [],
        "Flags to remove from each module's own, quoted as for a shell. A flag goes "
        "with its value. May be repeated.",
        flag_values=values,
    )
    text("module_filter", "A regular expression that a module's name must start with.")
    flags.DEFINE_float(
        "sampling_rate", 1, "The share of the modules to compile.", flag_values=values
    )
    flags.register_validator(
        "sampling_rate", lambda r: 0 < r <= 1, "it must be above 0, at most 1", values
    )
    text("shard", "I/N compiles every Nth module, from the Ith. I runs from 0 to N-1.")
    flags.DEFINE_integer(
        "num_workers",
        None,
        "How many compilers run at once. The default is one for each core.",
        lower_bound=1,
        flag_values=values,
    )
    flags.DEFINE_float(
        "compilation_timeout",
        600,
        "The seconds that one module may take. The default is 600.",
        flag_values=values,
    )
    flags.register_validator(
        "compilation_timeout", lambda s: 0 < s < math.inf, "it must be above 0", values
    )


def define_naming(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "project",
        None,
        "The project's name. The default is that of its folder.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "key_filter",
        None,
        "A regular expression that a function's mangled name must start with.",
        flag_values=values,
    )


def num_workers(values: flags.FlagValues) -> int:
    return values.num_workers or workers.default_count()


def pattern(values: flags.FlagValues, name: str) -> re.Pattern[str] | None:
    text = values[name].value
    try:
        return re.compile(text) if text else None
    except re.error as error:
        raise flags.Error(
            f"--{name}={text} is not a regular expression: {error}. Write .* for any "
            "text."
        ) from error


def load_corpora(
    values: flags.FlagValues, paths: Sequence[str], project: str | None = None
) -> list[module.Corpus]:
    """Opens each path once. Projects of the same name are numbered."""
    shard = _SHARD.fullmatch(values.shard or "0/1")
    if not shard or int(shard[1]) >= int(shard[2]):
        raise flags.Error(
            f"--shard={values.shard} is not I/N with I from 0 to N-1, such as 0/4."
        )
    selection = corpus.Selection(
        pattern(values, "module_filter"),
        values.sampling_rate,
        int(shard[1]),
        int(shard[2]),
    )
    names: collections.Counter[str] = collections.Counter()
    corpora = []
    for path in {p.resolve(): p for p in map(files.local_path, paths)}.values():
        whole = corpus.load(path)
        name = project or whole.project
        names[name] += 1
        name += f"#{names[name]}" * (names[name] > 1)
        corpora.append(module.Corpus(name, selection.apply(whole.modules)))
    return corpus.without_flags(corpora, _words(values, "delete_flags"))


def _words(values: flags.FlagValues, name: str) -> list[list[str]]:
    try:
        return [shlex.split(text) for text in values[name].value]
    except ValueError as error:
        raise flags.Error(
            f"--{name} cannot be split: {error}. Quote them as for a shell."
        ) from error


def find_compiler(values: flags.FlagValues) -> compiler_lib.Compiler:
    cflags = [word for words in _words(values, "cflags") for word in words]
    return compiler_lib.find(values.clang_path, cflags, values.compilation_timeout)
