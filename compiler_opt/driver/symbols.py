"""Turns symbols into the names that a C++ programmer knows."""

from collections.abc import Iterable

from compiler_opt.llvm import processes, toolchain

_AT_A_TIME = 100
_SECONDS = 60


def demangled(clang: toolchain.Clang, symbols: Iterable[str]) -> dict[str, str]:
    names = {symbol: symbol for symbol in symbols}
    mangled = [name for name in names if name.startswith("_Z") and name.isprintable()]
    for start in range(0, len(mangled), _AT_A_TIME):
        some = mangled[start : start + _AT_A_TIME]
        result = processes.run([clang.tool("llvm-cxxfilt"), *some], _SECONDS)
        names.update(zip(some, result.output.splitlines(), strict=False))
    return names
