"""Keeps copies of a build's compilers at its hot functions, and runs trials in them.

Parking.h is the other end. As a profiled function's allocation begins, the compiler
connects and offers it as "FINGERPRINT HEAT SYMBOL". If it is answered with a byte, it
leaves a copy of itself, which lives until the connection closes. Each socket that is
then sent to the copy becomes one trial: a JSON request in, and a JSON outcome out.
Plugin and reader ship together, so there is no version.
"""

import contextlib
import dataclasses
import json
import math
import os
import socket
import threading
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal

from compiler_opt.llvm import host, plugin

# Each holds on to the memory of its compiler.
MAX_FUNCTIONS = 64
# A function with less than this share of all the heat is not worth a trial.
_MIN_SHARE = 0.001
_MAX_OFFER_BYTES = 2**17

Question = Literal["ranges", "proposals"]


@dataclasses.dataclass(frozen=True, eq=False)
class Parked:
    """A function. `heat` is its cost before allocation, times its entry count."""

    name: str
    fingerprint: str
    heat: float
    connection: socket.socket

    def attempt(
        self,
        plan: Mapping[str, Any],
        seconds: float,
        policy: bool = False,
        cost_limit: float = 1e300,
    ) -> dict[str, Any] | None:
        """Allocates the function by a plan, from any thread.

        With `policy`, the compiler's policy makes the decisions. A plan that costs more
        than `cost_limit` a call gets no sites, which saves time.

        Returns:
            Its `results`, the `sites` of Sites.h, and the policy's `choices`. None if
            the allocator failed, or took over `seconds`.
        """
        request = {"plan": plan, "policy": policy, "cost_limit": cost_limit}
        return self._exchange(request, seconds)

    def ask(self, question: Question, seconds: float) -> dict[str, Any] | None:
        """Returns what RangeFeatures.h describes, or the policy's `plans`."""
        return self._exchange({"question": question}, seconds)

    def _exchange(
        self, request: dict[str, object], seconds: float
    ) -> dict[str, Any] | None:
        request["seconds"] = math.ceil(seconds)
        ours, theirs = socket.socketpair()
        with ours, contextlib.suppress(OSError, ValueError):
            ours.settimeout(seconds + 5)
            with theirs:
                socket.send_fds(
                    self.connection, [b"T"], [theirs.fileno()], socket.MSG_NOSIGNAL
                )
            ours.sendall(json.dumps(request).encode())
            ours.shutdown(socket.SHUT_WR)
            with ours.makefile("rb") as answer:
                return json.load(answer)
        return None


class Lot:
    """The hottest functions that have been offered, and the heat of all of them.

    Given `names`, it takes just those functions, with a profile or without.
    """

    def __init__(self, name: str, names: Collection[str] | None = None) -> None:
        self.environment = {plugin.TUNER_VARIABLE: name}
        if names is not None:
            self.environment[plugin.OFFER_ALL_VARIABLE] = "1"
        self._names = names
        self.functions: list[Parked] = []
        self.heat = 0.0
        self._seen: set[tuple[str, str]] = set()

    def take_offer(self, connection: socket.socket) -> None:
        """Keeps the connection, or closes it."""
        offer = b""
        with contextlib.suppress(ConnectionError):
            offer = connection.recv(_MAX_OFFER_BYTES)
        if not offer:
            connection.close()
            return
        fingerprint, heat, name = os.fsdecode(offer).split(" ", 2)
        # The same code may be compiled twice, as for a static and a shared library.
        if (name, fingerprint) in self._seen:
            connection.close()
            return
        self._seen.add((name, fingerprint))
        self.heat += float(heat)
        new = Parked(name, fingerprint, float(heat), connection)
        ranked = sorted([*self.functions, new], key=lambda f: (-f.heat, f.name))
        if self._names is None:
            least = _MIN_SHARE * self.heat
            self.functions = [f for f in ranked[:MAX_FUNCTIONS] if f.heat >= least]
        else:
            self.functions = [f for f in ranked if f.name in self._names]
        for function in set(ranked).difference(self.functions):
            function.connection.close()
        if new in self.functions:
            with contextlib.suppress(ConnectionError):
                connection.sendall(b"P")

    def close(self) -> None:
        for function in self.functions:
            function.connection.close()


@contextlib.contextmanager
def serving(names: Collection[str] | None = None) -> Iterator[Lot]:
    """Takes offers in a thread. The parked compilers end with the context."""
    with host.listening(socket.SOCK_SEQPACKET) as (listener, name):
        lot = Lot(name, names)

        def serve() -> None:
            for connection in host.connections(listener):
                lot.take_offer(connection)

        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield lot
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
            lot.close()
