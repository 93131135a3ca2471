"""Finds the flags of a failed compile that clang cannot use.

Asking clang beats keeping a list of all that other compilers have. An error about the
command has no place in a source, and it quotes the flag or the flag's value.
"""

import re
from collections.abc import Sequence

from compiler_opt.clang import arguments as arguments_lib
from compiler_opt.clang import module
from compiler_opt.clang.arguments import Flag

LOST_PROFILE = (
    "clang cannot read that profile, so the code is compiled without it, and its "
    "decisions differ from those of the real build. To use a profile of clang's, add "
    "--cflags=-fprofile-use=FILE or --cflags=-fprofile-sample-use=FILE."
)

_ERROR = re.compile(
    r"^(?:(?:[^\s:]+: )?(?:fatal )?error:|.*\(LLVM option parsing\):) "
    r"(?!compiler-opt)(.*)",  # Our plugin's own errors are about the policy.
    re.MULTILINE,
)
_PROFILE = re.compile(
    r"-f(auto-profile|branch-probabilities|(memory-)?profile-(\w+-)?use(-path)?)\b.*"
)
# Errors that name neither a flag nor its value, and the flags that cause them.
_TOPICS = {
    "profile": _PROFILE.pattern,
    "^: No such file": "-fprofile-instrument-use=",
    "basic block sections": "-fbasic-block-sections=",
    "Inlining Advisor": "-enable-ml-inliner",
    "regalloc .*advisor": "-regalloc-enable-.*advisor",
}
# Without these, it would be another compilation.
_ESSENTIAL = re.compile(
    r"--?target(=.*)?|-(triple|cc1|c|S|emit-obj|[xOD].*)|-fthinlto-index=.*"
)
_SEARCHES = re.compile(r"-(I|isystem|idirafter|iquote)(.*)")


def is_profile(flag: str) -> bool:
    return bool(_PROFILE.fullmatch(flag.removeprefix("-Xclang ")))


def without(arguments: Sequence[str], output: str) -> tuple[list[str], list[str]]:
    """Returns the arguments to try next, and the flags to blame, which may be none."""
    flags = arguments_lib.flags(arguments, guess=True)
    optional = [flag for flag in flags if _is_optional(flag)]
    blamed = {
        flag for line in _ERROR.findall(output) for flag in _named(line, optional)
    }
    # Another compiler's own headers fail somewhere in the source.
    private = set() if blamed else set(filter(_adds_private_headers, flags))
    blamed |= private
    kept = [word for flag in flags if flag not in blamed for word in flag]
    if private:  # So that clang's own take their place.
        kept = ["-nostdlibinc" if word == "-nostdinc" else word for word in kept]
    return kept, [" ".join(flag) for flag in flags if flag in blamed]


def _is_optional(flag: Flag) -> bool:
    return flag[0].startswith("-") and not (
        _ESSENTIAL.fullmatch(flag[0]) or flag[-1].endswith(module.SUFFIXES)
    )


def _named(error: str, flags: Sequence[Flag]) -> list[Flag]:
    """The first quotation that fits counts: a later one may be a suggestion."""
    for quoted in re.findall(r"(?<!\w)'([^']+)'", error):
        whole = [f for f in flags if quoted in _spellings(f)]
        by_value = [f for f in flags if quoted in _values(f)]
        # "unsupported argument '8' to option '-flto='" is not about -ftabstop=8.
        by_both = [f for f in by_value if _option(f).lstrip("-") in error]
        by_option = [f for f in flags if quoted.rstrip("=") == _option(f)]
        if found := whole or by_both or by_value or by_option:
            return found
    # Some errors name a file without quotes, before a colon.
    named = [
        flag
        for flag in flags
        if any(f" {v}: " in f" {error}" for v in _values(flag) if v)
    ]
    if named:
        return named
    topics = [pattern for topic, pattern in _TOPICS.items() if re.search(topic, error)]
    return [f for f in flags if any(re.search(t, " ".join(f)) for t in topics)]


def _spellings(flag: Flag) -> tuple[str, ...]:
    bare = arguments_lib.bare(flag)
    return " ".join(flag), " ".join(bare), bare[0]


def _option(flag: Flag) -> str:
    return arguments_lib.bare(flag)[0].partition("=")[0]


def _values(flag: Flag) -> list[str]:
    first, *rest = arguments_lib.bare(flag)
    joined = re.split("[=,]", first, maxsplit=1)[1:]
    return [
        *rest,
        *joined,
        *(part for value in joined for part in re.split("[=,]", value)),
    ]


def _adds_private_headers(flag: Flag) -> bool:
    match = _SEARCHES.fullmatch("".join(flag))
    return bool(match and arguments_lib.is_private_folder(match[2]))
