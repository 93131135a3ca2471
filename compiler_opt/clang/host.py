"""Is the host of a compilation: the Python that its plugin connects to.

A host may watch the decisions, overrule them and ask for trials of other columns, whose
results then appear in the log. Each job of the compiler connects at its first decision,
sends a record of each, and waits for the answer. Runners.h is the other end. A policy
needs none of this, since it runs in the compiler.
"""

import contextlib
import os
import socket
import struct
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from compiler_opt.clang import messages, plugin
from compiler_opt.schema import features, opcodes

# In place of a column: whatever the heuristic chose, even if that has no column.
HEURISTIC = -1

_PEER = struct.Struct("=iII")


class Question(NamedTuple):
    """One decision.

    Attributes:
        function: The mangled name.
        step: How many decisions the function has had.
        heuristic: The column that LLVM would choose, or NO_LABEL.
        proposal: The column that the compiler's policy would choose, or HEURISTIC.
        lists: This step of a trace, without its label; and the policy's `logits`.
        numbering: With the names of the opcodes in `lists`.
    """

    function: bytes
    step: int
    heuristic: int
    proposal: int
    lists: Mapping[str, np.ndarray]
    numbering: opcodes.Numbering

    @property
    def legal(self) -> np.ndarray:
        return self.lists[features.MASK] != 0


class Answer(NamedTuple):
    """A column, and others to try first.

    A trial's later decisions are the heuristic's, or with `policy_in_trials` the
    policy's.
    """

    column: int
    trials: Sequence[int] = ()
    policy_in_trials: bool = False


# Has the last word on one compilation's decisions.
Advisor = Callable[[Question], Answer]


@contextlib.contextmanager
def listening() -> Iterator[tuple[socket.socket, str]]:
    """Yields a socket for compilers to connect to, and its name."""
    name = f"compiler-opt-{uuid.uuid4().hex}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{name}")  # It is no file, so it needs no TMPDIR.
        listener.listen()
        yield listener, name


def accept(listener: socket.socket) -> messages.Connection:
    """Waits for one of this user's. Raises OSError once the listener is shut down."""
    while True:
        connected, _ = listener.accept()
        # A socket that is no file has no permissions, so any user could connect.
        peer = connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
        if _PEER.unpack(peer)[1] == os.geteuid():
            return messages.Connection(connected)
        connected.close()


@contextlib.contextmanager
def serving(
    wants: Literal["decisions", "called", "all"],
    serve: Callable[[messages.Connection], None],
) -> Iterator[dict[str, str]]:
    """Yields the variables that lead a compiler here. Leave once that has ended.

    A thread gives the connections to `serve`, one after another. An error there ends
    the compiler quietly, and is raised on leaving.
    """
    problems: list[Exception] = []

    def run() -> None:
        with contextlib.suppress(OSError):
            while connection := accept(listener):
                try:
                    serve(connection)
                except Exception as error:
                    # If a compiler ends early, its own status says why.
                    if not isinstance(error, ConnectionError):
                        problems.append(error)
                    with contextlib.closing(connection), contextlib.suppress(OSError):
                        connection.send(None, messages.ERROR)

    with listening() as (listener, name):
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        try:
            yield {plugin.HOST_VARIABLE: name, plugin.HOST_WANTS_VARIABLE: wants}
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
            if problems:
                raise problems[0]


def advising(
    advisor: Advisor | None,
) -> contextlib.AbstractContextManager[dict[str, str]]:
    """Is `serving` for decisions. Without an advisor, there is no host."""

    def serve(connection: messages.Connection) -> None:
        while advisor and (asked := connection.receive()):
            own = {n: asked.fields[n] for n in ("step", "heuristic", "proposal")}
            column, trials, policy_in_trials = advisor(
                Question(
                    asked.name, **own, lists=asked.lists, numbering=asked.numbering
                )
            )
            connection.send(
                {
                    "column": int(column),
                    "trials": sorted(map(int, trials)),
                    "policy_in_trials": policy_in_trials,
                }
            )

    return serving("decisions", serve) if advisor else contextlib.nullcontext({})
