"""Turns symbols into the names that a C++ programmer knows."""

import contextlib
import os
import shutil
from collections.abc import Iterable

from compiler_opt.base import processes

_AT_A_TIME = 100
_SECONDS = 60


def demangled(
    symbols: Iterable[str], llvm: os.PathLike[str] | None = None
) -> dict[str, str]:
    """Asks the llvm-cxxfilt in the folder `llvm`, or else any c++filt on PATH."""
    names = {symbol: symbol for symbol in symbols}
    program = shutil.which("llvm-cxxfilt", path=llvm) or shutil.which("c++filt")
    mangled = [name for name in names if name.startswith("_Z") and name.isprintable()]
    for start in range(0, len(mangled) if program else 0, _AT_A_TIME):
        some = mangled[start : start + _AT_A_TIME]
        with contextlib.suppress(OSError):  # A name may be too long for a command.
            result = processes.run([str(program), *some], _SECONDS)
            names.update(zip(some, result.output.splitlines(), strict=False))
    return names
