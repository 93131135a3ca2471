"""Lets Python watch a compilation's decisions, overrule them and ask for trials.

A policy needs none of this, since it runs in the compiler. Host.h is the other end.
Each job of the compiler connects at its first decision. Its messages are a kind and
a length, 32 bits each, and a payload:

    H  A JSON line on the compiler and its features, then each opcode's name.
    F  The name of a function, before its first question.
    Q  The heuristic's column, the policy's column and logits, the state, and if they
       are wanted, each column's instructions.
    T  A trial's results: a line with their names, and then their values.

H and Q are answered. After an answer with trials, each sends its T, in the order of
their columns. Plugin and host ship together, so there is no version.
"""

import contextlib
import dataclasses
import functools
import json
import os
import socket
import struct
import threading
import uuid
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from compiler_opt.llvm import plugin
from compiler_opt.schema import features, opcodes

# In place of a column: whatever the heuristic chose, even if that has no column.
HEURISTIC = -1

_QUIT = -2
_HEADER = struct.Struct("=II")
_ANSWER = struct.Struct("=iiQ")
_PEER = struct.Struct("=iII")

# Each trial's results, by the function's name and then by step and column.
Trials = dict[bytes, dict[tuple[int, int], dict[str, float]]]


@dataclasses.dataclass(frozen=True, eq=False)
class Greeting:
    """What a compiler is, and what it offers. Like compilers share one object.

    Attributes:
        numbering: With the name of every opcode.
        state: A record with a field for each state feature, and the mask.
        instruction: A record with a field for each per-instruction feature.
    """

    numbering: opcodes.Numbering
    state: np.dtype
    instruction: np.dtype


class Question(NamedTuple):
    """One decision.

    Attributes:
        function: The mangled name.
        step: How many decisions the function has had.
        heuristic: The column that LLVM would choose, or NO_LABEL.
        proposal: The column that the compiler's policy would choose, or HEURISTIC.
        logits: The policy's for each column, if it proposes one and has logits.
        state: A Greeting.state record.
        counts: The instructions in each column. Empty unless they were wanted.
        instructions: Greeting.instruction records, column after column.
    """

    function: bytes
    step: int
    heuristic: int
    proposal: int
    logits: np.ndarray
    state: np.void
    counts: np.ndarray
    instructions: np.ndarray

    @property
    def legal(self) -> np.ndarray:
        return self.state[features.MASK] != 0


class Answer(NamedTuple):
    """A column, and others to try first.

    A trial forks the compiler, takes its column, and reports the function's results.
    Its later decisions are the heuristic's, or with `policy_in_trials` the policy's.
    """

    column: int
    trials: Sequence[int] = ()
    policy_in_trials: bool = False


class Advisor(Protocol):
    """Has the last word on one compilation's decisions. It may raise UserError."""

    def prepare(self, greeting: Greeting) -> bool:
        """Returns whether it wants instructions."""

    def advise(self, question: Question) -> Answer: ...


@dataclasses.dataclass(frozen=True)
class Host:
    """The variables that lead a compiler here, and the trials that it has made."""

    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    trials: Trials = dataclasses.field(default_factory=dict)


@contextlib.contextmanager
def listening(kind: socket.SocketKind) -> Iterator[tuple[socket.socket, str]]:
    """Yields a socket for compilers to connect to, and its name."""
    name = f"compiler-opt-{uuid.uuid4().hex}"
    with socket.socket(socket.AF_UNIX, kind) as listener:
        listener.bind(f"\0{name}")  # It is no file, so it needs no TMPDIR.
        listener.listen()
        yield listener, name


def connections(listener: socket.socket) -> Iterator[socket.socket]:
    """Yields this user's connections, until the listener is shut down."""
    while True:
        try:
            connection, _ = listener.accept()
        except OSError:
            return
        # A socket that is no file has no permissions, so any user could connect.
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
        if _PEER.unpack(peer)[1] == os.geteuid():
            yield connection
        else:
            connection.close()


@contextlib.contextmanager
def serving(advisor: Advisor | None) -> Iterator[Host]:
    """Answers from a thread. Leave the context once the compiler has ended.

    An error in the advisor ends the compiler quietly, and is raised on leaving.
    """
    if advisor is None:
        yield Host()
        return
    with listening(socket.SOCK_STREAM) as (listener, name):
        host = Host({plugin.HOST_VARIABLE: name})
        server = _Server(advisor, host.trials)
        thread = threading.Thread(target=server.run, args=[listener], daemon=True)
        thread.start()
        try:
            yield host
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
            if server.error:
                raise server.error


@functools.lru_cache(maxsize=4)
def _read_greeting(payload: bytes) -> Greeting:
    line, *names = payload.decode().split("\n")
    told = json.loads(line)
    return Greeting(
        opcodes.Numbering(told["target"], told["llvm_version"], dict(enumerate(names))),
        np.dtype(
            [(n, t, (size // np.dtype(t).itemsize,)) for n, t, size in told["state"]]
        ),
        np.dtype([tuple(field) for field in told["instruction"]]),
    )


def _messages(connection: socket.socket) -> Iterator[tuple[str, bytes]]:
    with connection.makefile("rb") as incoming:
        while len(header := incoming.read(_HEADER.size)) == _HEADER.size:
            kind, size = _HEADER.unpack(header)
            if len(payload := incoming.read(size)) == size:
                yield chr(kind), payload


class _Server:
    def __init__(self, advisor: Advisor, trials: Trials) -> None:
        self._advisor = advisor
        self._trials = trials
        self._function, self._step = b"", 0
        self._awaited: list[tuple[int, int]] = []
        self.error: Exception | None = None

    def run(self, listener: socket.socket) -> None:
        """Serves a command's jobs one after another, until the listener is shut."""
        for connection in connections(listener):
            # If a compiler ends early, its own status says why.
            with connection, contextlib.suppress(ConnectionError):
                self._converse(connection)

    def _converse(self, connection: socket.socket) -> None:
        for kind, payload in _messages(connection):
            if answer := self._handle(kind, payload):
                trials = sum(1 << int(column) for column in answer.trials)
                connection.sendall(
                    _ANSWER.pack(answer.column, answer.policy_in_trials, trials)
                )

    def _handle(self, kind: str, payload: bytes) -> Answer | None:
        handlers = {"H": self._greet, "F": self._begin, "Q": self._ask, "T": self._note}
        try:
            if not self.error:
                return handlers[kind](payload)
        except Exception as error:
            self.error = error
        return Answer(_QUIT) if kind in "HQ" else None

    def _greet(self, payload: bytes) -> Answer:
        self._greeting = _read_greeting(payload)
        self._columns = self._greeting.state[features.MASK].shape[0]
        return Answer(int(self._advisor.prepare(self._greeting)))

    def _begin(self, name: bytes) -> None:
        self._function, self._step = name, 0

    def _ask(self, payload: bytes) -> Answer:
        heuristic, proposal = struct.unpack_from("=ii", payload)
        state, per_column = self._greeting.state, 4 * self._columns
        rest = memoryview(payload)[8 + per_column + state.itemsize :]
        answer = self._advisor.advise(
            Question(
                function=self._function,
                step=self._step,
                heuristic=heuristic,
                proposal=proposal,
                logits=np.frombuffer(payload, np.float32, self._columns, 8),
                state=np.frombuffer(payload, state, 1, 8 + per_column)[0],
                counts=np.frombuffer(rest[:per_column], np.int32),
                instructions=np.frombuffer(
                    rest[per_column:], self._greeting.instruction
                ),
            )
        )
        self._awaited = [(self._step, column) for column in sorted(answer.trials)]
        self._step += 1
        return answer

    def _note(self, payload: bytes) -> None:
        names, _, values = payload.partition(b"\n")
        results = zip(
            names.decode().split(), np.frombuffer(values).tolist(), strict=True
        )
        self._trials.setdefault(self._function, {})[self._awaited.pop(0)] = dict(
            results
        )
