"""Keeps copies of a build's compilers at its hot functions, and runs trials in them.

Parking.h is the other end. As a function's allocation begins, the compiler connects and
offers it. If the answer is true, it leaves a copy of itself, which lives until the
connection closes. A copy runs one trial at a time, so we ask it only for *twins*, which
are copies of it that connect anew. A twin answers each request with a trial's record.
"""

import contextlib
import threading
import weakref
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal

import numpy as np

from compiler_opt.clang import host, messages, module
from compiler_opt.formats import tuning_files

# Each holds on to the memory of its compiler.
MAX_FUNCTIONS = 64
# A function with less than this share of all the heat is not worth a trial.
_MIN_SHARE = 0.001
_MAX_IDLE_TWINS = 128
_ATTEMPTS = 3


class Parked:
    """A function. Any thread may call it.

    Its methods raise ModuleError if trials keep dying, or if its compiler has ended.

    Attributes:
        name: Its symbol, without the hash that ThinLTO may add.
        fingerprint: Changes with its instructions and with its profile.
        heat: Its cost before allocation, times its entry count.
    """

    def __init__(
        self, offer: messages.Record, connection: messages.Connection, lot: "Lot"
    ) -> None:
        self.name = offer.symbol
        self.fingerprint: str = offer.fields["fingerprint"]
        self.heat: float = offer.fields["heat"]
        self.connection = connection
        self._lot = lot
        self._lock = threading.Lock()

    def attempt(
        self,
        plan: tuning_files.Plan,
        policy: bool = False,
        cost_limit: float = 1e300,
        max_steps: int = 2**62,
    ) -> dict[str, Any] | None:
        """Allocates the function by a plan.

        Args:
            plan: The plan.
            policy: Whether the compiler's eviction policy makes the decisions.
            cost_limit: A plan that costs more a call gets no sites, which saves time.
            max_steps: Lowers the plugin's own bound on the allocator's work.

        Returns:
            Its `results`, its `steps`, the `sites` of PlanTrial.h, and the policy's
            `choices`. None if the plan fails.
        """
        limits = {"cost_limit": cost_limit, "max_steps": max_steps}
        record = self._request({"plan": plan.to_json(), "policy": policy, **limits})
        return record.fields if record else None

    def ask(self, question: Literal["ranges", "proposals"]) -> messages.Record:
        """Returns what RangeFeatures.h describes, or what RangeModel.h does."""
        if not (record := self._request({"question": question})):
            raise module.ModuleError(f"the compiler failed on {self.name}.")
        return record

    def proposals(self) -> list[tuning_files.Plan]:
        """Returns those of the compiler's range policy, the most promising first."""
        told = self.ask("proposals")
        numbers, costs = told.lists["numbers"], told.fields["callee_saved_costs"]
        shifts = np.nan_to_num(told.lists["shifts"]).reshape(-1, len(costs), 2)
        return [
            tuning_files.Plan.of_shifts(numbers.tolist(), shifts[:, i].tolist(), cost)
            for i, cost in enumerate(costs)
        ]

    def _request(self, request: Mapping[str, object]) -> messages.Record | None:
        for _ in range(_ATTEMPTS):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                twin = self._lot.take_twin(self) or self._new_twin()
                stack.callback(twin.close)
                twin.send(request)
                record = twin.receive()
                stack.pop_all()
                self._lot.keep_twin(self, twin)
                return record
        raise module.ModuleError(
            f"the compiler that waits at {self.name} has ended, as if it was killed "
            "for a lack of memory. Allow more memory, or use fewer workers."
        )

    def _new_twin(self) -> messages.Connection:
        with self._lock, host.listening() as (listener, name):
            self.connection.send({"twin": name})
            self.connection.receive()
            twin = host.accept(listener)
        self._lot.connections.add(twin)
        twin.receive()
        return twin


class Lot:
    """The hottest functions that have been offered, and the heat of all of them.

    Given `names`, it takes just those functions, with a profile or without.
    """

    def __init__(self, names: Collection[str] | None) -> None:
        self.environment: dict[str, str] = {}
        self.functions: list[Parked] = []
        self.heat = 0.0
        self.connections: weakref.WeakSet[messages.Connection] = weakref.WeakSet()
        self._names = names
        self._seen: set[tuple[str, str]] = set()
        self._idle: list[tuple[Parked, messages.Connection]] = []
        self._lock = threading.Lock()

    def take_offer(self, connection: messages.Connection) -> None:
        offer = connection.receive()
        assert offer
        self.connections.add(connection)
        new, before = Parked(offer, connection, self), self.functions
        # The same code may be compiled twice, as for a static and a shared library.
        if (new.name, new.fingerprint) not in self._seen:
            self._seen.add((new.name, new.fingerprint))
            self.heat += new.heat
            ranked = sorted([*before, new], key=lambda f: (-f.heat, f.name))
            if self._names is None:
                least = _MIN_SHARE * self.heat
                self.functions = [f for f in ranked[:MAX_FUNCTIONS] if f.heat >= least]
            else:
                self.functions = [f for f in ranked if f.name in self._names]
        with contextlib.suppress(ConnectionError):
            connection.send(new in self.functions)
        for function in {*before, new}.difference(self.functions):
            function.connection.close()

    def take_twin(self, function: Parked) -> messages.Connection | None:
        with self._lock:
            places = [i for i, (own, _) in enumerate(self._idle) if own is function]
            return self._idle.pop(places[-1])[1] if places else None

    def keep_twin(self, function: Parked, twin: messages.Connection) -> None:
        with self._lock:
            self._idle.append((function, twin))
            if len(self._idle) > _MAX_IDLE_TWINS:
                self._idle.pop(0)[1].close()


@contextlib.contextmanager
def serving(names: Collection[str] | None = None) -> Iterator[Lot]:
    """Takes offers in a thread. The parked compilers end with the context."""
    lot = Lot(names)
    try:
        wants: Literal["called", "all"] = "called" if names is None else "all"
        with host.serving(wants, lot.take_offer) as lot.environment:
            yield lot
    finally:
        for connection in list(lot.connections):
            connection.close()
