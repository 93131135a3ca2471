"""Answers the plugin's questions during one compilation. Host.h is the other end.

Each message from the compiler is a kind and a length, 32 bits each, and a payload:

    H  A JSON line on the compiler and its features, then each opcode's name.
    F  The name of a function, before its first question.
    Q  The heuristic's column, the state, and if wanted, each column's instructions.
    S  The function's score, once it has its registers.

H and Q are answered. After an answer with trials, each trial sends its own Qs, if
it asks, and its S. Plugin and host ship together, so there is no version.
"""

import contextlib
import dataclasses
import json
import socket
import struct
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from compiler_opt.schema import features, opcodes

# In place of a column: whatever the heuristic chose, even if that has no column.
HEURISTIC = -1

_QUIT = -2
_VARIABLE = "COMPILER_OPT_HOST"
_HEADER = struct.Struct("=II")
_ANSWER = struct.Struct("=iiQ")


@dataclasses.dataclass(frozen=True)
class Greeting:
    """What a compiler is, and what it offers.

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
        step: How many decisions the function has had; None within a trial.
        heuristic: The column that LLVM would choose, or NO_LABEL.
        state: A Greeting.state record.
        counts: The instructions in each column. Empty unless they were wanted.
        instructions: Greeting.instruction records, column after column.
    """

    function: bytes
    step: int | None
    heuristic: int
    state: np.void
    counts: np.ndarray
    instructions: np.ndarray

    @property
    def legal(self) -> np.ndarray:
        return self.state[features.MASK] != 0


class Answer(NamedTuple):
    """A column, and others to try first.

    A trial forks the compiler, takes its column, and reports the function's score.
    The heuristic makes its later decisions, unless `asks_in_trials`.
    """

    column: int
    trials: Sequence[int] = ()
    asks_in_trials: bool = False


class Advisor(Protocol):
    """Makes the decisions of one compilation. It may raise UserError."""

    def prepare(self, greeting: Greeting) -> bool:
        """Returns whether it wants instructions."""

    def advise(self, question: Question) -> Answer: ...


@dataclasses.dataclass
class Allocation:
    """A function that made decisions. `trials` has scores by step and column."""

    name: bytes
    score: float = 0.0
    decisions: int = 0
    trials: dict[tuple[int, int], float] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Host:
    """What a compiler must inherit, and what it has allocated."""

    descriptors: tuple[int, ...] = ()
    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    allocations: list[Allocation] = dataclasses.field(default_factory=list)


@contextlib.contextmanager
def serving(advisor: Advisor | None) -> Iterator[Host]:
    """Answers from a thread. Leave the context once the compiler has ended.

    An error in the advisor ends the compiler quietly, and is raised on leaving.
    """
    if advisor is None:
        yield Host()
        return
    ours, theirs = socket.socketpair()
    with ours, theirs:
        host = Host((theirs.fileno(),), {_VARIABLE: str(theirs.fileno())})
        conversation = _Conversation(ours, advisor, host.allocations)
        thread = threading.Thread(target=conversation.run, daemon=True)
        thread.start()
        try:
            yield host
        finally:
            # This ends the reading even if some daemon has inherited their end.
            theirs.shutdown(socket.SHUT_RDWR)
            thread.join()
            if conversation.error:
                raise conversation.error


class _Conversation:
    def __init__(
        self, connection: socket.socket, advisor: Advisor, results: list[Allocation]
    ) -> None:
        self._connection = connection
        self._incoming = connection.makefile("rb")
        self._advisor = advisor
        self._results = results
        self._current = Allocation(b"")
        self._trials: list[tuple[int, int]] = []
        self.error: Exception | None = None

    def run(self) -> None:
        handlers = {"H": self._greet, "F": self._begin, "Q": self._ask, "S": self._end}
        with self._incoming, contextlib.suppress(ConnectionError):
            for kind, payload in self._messages():
                try:
                    if not self.error:
                        handlers[kind](payload)
                except ConnectionError:  # The compiler's own status says why.
                    return
                except Exception as error:
                    self.error = error
                # One command may run several compilers, and none may be left waiting.
                if self.error and kind != "F":
                    self._send(Answer(_QUIT))

    def _messages(self) -> Iterator[tuple[str, bytes]]:
        while len(header := self._incoming.read(_HEADER.size)) == _HEADER.size:
            kind, size = _HEADER.unpack(header)
            if len(payload := self._incoming.read(size)) == size:
                yield chr(kind), payload

    def _send(self, answer: Answer) -> None:
        trials = sum(1 << int(column) for column in answer.trials)
        self._connection.sendall(
            _ANSWER.pack(answer.column, answer.asks_in_trials, trials)
        )

    def _greet(self, payload: bytes) -> None:
        line, *names = payload.decode().split("\n")
        told = json.loads(line)
        self._greeting = Greeting(
            opcodes.Numbering(
                told["target"], told["llvm_version"], dict(enumerate(names))
            ),
            np.dtype(
                [
                    (n, t, (size // np.dtype(t).itemsize,))
                    for n, t, size in told["state"]
                ]
            ),
            np.dtype([tuple(field) for field in told["instruction"]]),
        )
        self._columns = self._greeting.state[features.MASK].shape[0]
        self._send(Answer(int(self._advisor.prepare(self._greeting))))

    def _begin(self, name: bytes) -> None:
        self._current = Allocation(name)

    def _ask(self, payload: bytes) -> None:
        step = None if self._trials else self._current.decisions
        start = 4 + self._greeting.state.itemsize
        rest = memoryview(payload)[start:]
        answer = self._advisor.advise(
            Question(
                self._current.name,
                step,
                struct.unpack_from("=i", payload)[0],
                np.frombuffer(payload, self._greeting.state, 1, 4)[0],
                np.frombuffer(rest[: 4 * self._columns], np.int32),
                np.frombuffer(rest[4 * self._columns :], self._greeting.instruction),
            )
        )
        if step is not None:
            self._current.decisions += 1
            self._trials = [(step, column) for column in sorted(answer.trials)]
        self._send(answer)

    def _end(self, payload: bytes) -> None:
        (score,) = struct.unpack("=d", payload)
        if self._trials:
            self._current.trials[self._trials.pop(0)] = score
        else:
            self._current.score = score
            self._results.append(self._current)
