"""Starts a Dask scheduler and its workers on this machine, with Dask's own commands.

Each is given its host, or Dask would look for a route to a public server.
"""

import contextlib
import json
import os
import pathlib
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence

from compiler_opt.base import errors, files, processes

_LOOPBACK = "127.0.0.1"
_START_SECONDS = 120


class Started:
    """A scheduler that listens at `address`. Every process logs into `folder`."""

    def __init__(
        self,
        stack: contextlib.ExitStack,
        host: str,
        variables: Mapping[str, str],
        flags: Sequence[str],
    ) -> None:
        self._stack, self._variables = stack, variables
        self.folder = stack.enter_context(files.scratch())
        described = self.folder / "scheduler.json"
        words = ["--port=0", f"--scheduler-file={described}", *flags]
        self.scheduler = self._start("scheduler", host, words, "Scheduler at")
        self._await(self.scheduler, described, "}")
        self.address: str = json.loads(described.read_bytes())["address"]

    def add_worker(
        self,
        *flags: str,
        host: str = _LOOPBACK,
        launcher: Sequence[str] = (),
        **variables: str,
    ) -> subprocess.Popen[bytes]:
        """Returns once a worker of one thread has joined."""
        words = [
            self.address,
            "--nthreads=1",
            f"--local-directory={self.folder}",
            *flags,
        ]
        return self._start("worker", host, words, "Registered to", launcher, variables)

    def _start(
        self,
        kind: str,
        host: str,
        flags: Sequence[str],
        ready: str,
        launcher: Sequence[str] = (),
        variables: Mapping[str, str] = {},
    ) -> subprocess.Popen[bytes]:
        command = [
            *launcher,
            sys.executable,
            "-m",
            "dask",
            kind,
            *flags,
            f"--host={host}",
        ]
        command += ["--no-dashboard", f"--dashboard-address={host}:0"]
        log = self.folder / f"{kind}{len([*self.folder.glob('*.log')])}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                cwd="/",
                env={**os.environ, **self._variables, **variables},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._stack.callback(kill, process)
        self._await(process, log, ready)
        return process

    @staticmethod
    def _await(process: subprocess.Popen[bytes], path: pathlib.Path, text: str) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while text not in (said := files.read_text(path) if path.exists() else ""):
            if process.poll() is not None or time.monotonic() > deadline:
                raise errors.UserError(f"Dask did not start. It said:\n{said}")
            time.sleep(0.02)


def kill(process: subprocess.Popen[bytes]) -> None:
    """Ends a worker together with its nanny."""
    processes.kill_group(process)
    process.wait()


@contextlib.contextmanager
def running(
    workers: int, *flags: str, host: str = _LOOPBACK, **variables: str
) -> Iterator[Started]:
    """The `flags` are the scheduler's, and the `variables` are for every process."""
    with contextlib.ExitStack() as stack:
        started = Started(stack, host, variables, flags)
        for _ in range(workers):
            started.add_worker()
        yield started
