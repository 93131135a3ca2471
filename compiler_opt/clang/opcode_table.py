"""Asks a clang how it numbers a target's opcodes."""

import contextlib
import pathlib

from compiler_opt.base import errors
from compiler_opt.clang import plugin_cache, toolchain
from compiler_opt.schema import opcodes

# Before this, LLVM kept its registry of targets in another header.
_OLDEST = 14


def read(clang: toolchain.Clang, target: str) -> opcodes.Numbering:
    if clang.version[0] < _OLDEST:
        raise errors.UserError(
            f"{clang.path} is version {clang.version[0]}, and listing opcodes takes "
            f"{_OLDEST} or later. {toolchain.INSTALL}"
        )

    def ask(plugin: pathlib.Path) -> list[str]:
        result = plugin_cache.probe(
            clang, [f"-fplugin={plugin}"], {"COMPILER_OPT_TARGET": target}
        )
        _, found, table = result.output.partition("LLVM ")
        if not found:
            raise plugin_cache.ProbeError(result)
        return table.splitlines()

    version, *names = plugin_cache.use(clang, "OpcodeTable", ask)
    if not names:
        raise errors.UserError(
            f"{clang.path} has no target {target}. Give --target a triple that it "
            "has, such as x86_64-linux-gnu, or use another --clang_path."
        )
    return opcodes.Numbering(target, version, dict(enumerate(names)))


def installed(known: opcodes.Numbering) -> opcodes.Numbering | None:
    """Returns all of a numbering, if the very compiler that has it is on PATH."""
    for clang in toolchain.on_path():
        if ".".join(map(str, clang.version)) == known.llvm_version:
            with contextlib.suppress(errors.UserError):  # It may lack its headers.
                table = read(clang, known.target or clang.target)
                if not table.is_known_to_differ(known):
                    return table
    return None
