"""Provides a clang with the plugin that takes over its eviction decisions."""

import logging
import pathlib
from collections.abc import Sequence
from typing import Literal

from compiler_opt.base import errors, files
from compiler_opt.llvm import plugin_cache, processes, toolchain

# The first LLVM that lets a plugin add passes to code generation.
OLDEST = 21
# Internals.h says what to check before this is raised.
NEWEST_TESTED = 22

# Session.h describes these.
LOG_VARIABLE = "COMPILER_OPT_LOG"
TRACE_VARIABLE = "COMPILER_OPT_TRACE"
TRIALS_VARIABLE = "COMPILER_OPT_TRIALS"
NOTES_VARIABLE = "COMPILER_OPT_NOTES"
HOST_VARIABLE = "COMPILER_OPT_HOST"
TUNER_VARIABLE = "COMPILER_OPT_TUNER"
OFFER_ALL_VARIABLE = "COMPILER_OPT_OFFER_ALL"
LTO_MARK_VARIABLE = "COMPILER_OPT_LTO_MARK"

FLAG = "-fpass-plugin="

_log = logging.getLogger(__name__)


def for_clang(clang: toolchain.Clang) -> pathlib.Path:
    """Returns the built plugin, which has been seen to make decisions in `clang`."""
    major = clang.version[0]
    if major < OLDEST:
        raise errors.UserError(
            f"{clang.path} is version {major}, which is too old: the plugin takes "
            f"{OLDEST} or later. {toolchain.INSTALL}"
        )
    untested = (
        f"{clang.path} is version {major}, and the plugin is tested only with "
        f"{OLDEST} to {NEWEST_TESTED}"
    )
    try:
        built = plugin_cache.checked(
            clang, "Plugin", lambda path: probe(clang, flags(clang, path))
        )
    except errors.UserError as error:
        if major <= NEWEST_TESTED:
            raise
        raise errors.UserError(f"{untested}. {error.message}") from error
    if major > NEWEST_TESTED:
        _log.warning("%s. Test what you build with it.", untested)
    return built


def flags(
    clang: toolchain.Clang,
    library: pathlib.Path,
    mode: Literal["driver", "cl", "cc1"] = "driver",
) -> list[str]:
    """Returns the flags that make `clang` load a plugin, in a command of that mode."""
    words = [f"{FLAG}{library}"]
    # Clang 21 passes over that one in a back-end command of distributed ThinLTO.
    if clang.version[0] == OLDEST:
        words += ["-load", str(library)] if mode == "cc1" else [f"-fplugin={library}"]
    return [f"/clang:{word}" for word in words] if mode == "cl" else words


def source_of_probe() -> str:
    return str(plugin_cache.SOURCES / "Probe.c")


def probe(clang: toolchain.Clang, words: Sequence[str]) -> None:
    """Raises ProbeError unless these flags put a compile's decisions to the plugin."""
    with files.scratch() as logs:
        result = plugin_cache.probe(
            clang, words, {LOG_VARIABLE: str(logs)}, source_of_probe()
        )
        check_decided(logs, result)


def check_decided(logs: pathlib.Path, result: processes.Result) -> None:
    """Raises ProbeError unless a log in the folder has a function with decisions."""
    # plugin_log would need NumPy, and only this one field matters.
    if not any(b'"decided":true' in log.read_bytes() for log in logs.iterdir()):
        raise plugin_cache.ProbeError(result)
