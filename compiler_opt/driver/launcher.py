"""Runs one command of a real build, with a policy in the compiler if it can act."""

import contextlib
import importlib
import logging
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import NoReturn

from compiler_opt.base import errors, signals
from compiler_opt.llvm import arguments, jobs, processes, toolchain

_log = logging.getLogger(__name__)
_SECONDS = 60


def ask(command: Sequence[str]) -> tuple[toolchain.Clang, bool]:
    """Returns the command's compiler, and whether a policy would act in it."""
    return _find_clang(command), _needs_policy(command)


def import_numpy() -> None:
    """Without a thread for every core, which each process of a build would start."""
    name = "OPENBLAS_NUM_THREADS"
    before, os.environ[name] = os.environ.get(name), "1"
    importlib.import_module("numpy")
    del os.environ[name]
    if before is not None:
        os.environ[name] = before


def _needs_policy(command: Sequence[str]) -> bool:
    """Asks clang what it would do, since only it knows what its flags mean."""
    if "-###" in command:
        return False
    if arguments.is_cc1(command[1:]):
        planned = [list(command[1:])]
    else:
        result = processes.run([command[0], "-###", *command[1:]], _SECONDS)
        if result.status:
            # The command may yet work, as with a response file that only it can read.
            return True
        planned = jobs.parse(result.output)
    links_bitcode = not planned and arguments.uses_lto(command)
    if links_bitcode or any(map(jobs.defers_to_linker, planned)):
        _log.warning(
            "with -flto the linker allocates registers, so the policy is not applied. "
            "Build with -fno-lto to apply it."
        )
    return any(map(jobs.can_evict, planned))


def _find_clang(command: Sequence[str]) -> toolchain.Clang:
    # Their caches know nothing of the policy, and their servers cannot reach its host.
    if os.path.basename(command[0]) in arguments.LAUNCHERS:
        raise errors.UserError(
            f"{command[0]} would keep the policy from the compiler. Name clang itself "
            "after --."
        )
    return toolchain.inspect(command[0])


def with_plugin(command: Sequence[str], clang: toolchain.Clang) -> list[str]:
    from compiler_opt.llvm import compiler  # Linking can spare its imports.

    loading = compiler.loading(compiler.plugin_for(clang), command[1:])
    # Early, since what follows "--" in a command is all inputs.
    place = 1 + arguments.is_cc1(command[1:])
    return [*command[:place], *loading, *command[place:]]


def become(command: Sequence[str]) -> NoReturn:
    """Replaces this process with the command."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them.
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], list(command))


def run(
    command: Sequence[str], descriptors: Sequence[int], environment: dict[str, str]
) -> int:
    """Runs the command on our own input and output, and hands it our signals."""
    for descriptor in descriptors:
        os.set_inheritable(descriptor, True)
    # Where clang is a link to ccache, a hit would skip the policy.
    variables = {**os.environ, "CCACHE_DISABLE": "1", **environment}
    # Other descriptors stay open too: make's job server, or an output in /dev/fd.
    with (
        subprocess.Popen(command, env=variables, close_fds=False) as process,
        signals.handled_by(lambda number, _: process.send_signal(number)),
    ):
        return process.wait()


def end_as(status: int) -> NoReturn:
    """Ends this process as a child with that status ended."""
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to set.
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    # Nothing is left to write, and Python takes a while to put its modules away.
    os._exit(status if status >= 0 else 128 - status)
