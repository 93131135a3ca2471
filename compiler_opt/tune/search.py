"""Searches for plans that lower the cost of a build's hot functions.

Each function climbs by itself: a trial makes a few edits to its plan, and is kept if
the cost falls. The workers' time goes to the functions that have gained the most of
late, and that have the most left to gain.

A search without a time limit reads no clock, so the same trials follow each time.
"""

import collections
import dataclasses
import logging
import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from typing import Any

from compiler_opt.base import progress
from compiler_opt.clang import module, parking
from compiler_opt.formats import policy_files, tuning_files
from compiler_opt.measure import counting
from compiler_opt.tune import moves

_log = logging.getLogger(__name__)
# Sums of floats differ by this much between equal allocations.
_TIE = 1e-9
# The share of a function's overhead that it is expected to lose, before it has tried.
_HOPE = 0.1
# A function is left once it has gained nothing in this many trials, or in the last
# three quarters of them if that is more.
_PATIENCE = 3000
# The usual loss that is accepted on the way, as a share of a function's overhead.
_TEMPERATURE = 0.005
# Forking for a trial takes about as long as this many of the allocator's steps.
_FORK_STEPS = 150
# The trials that are begun for each worker, when outcomes are taken in order.
_QUEUE = 3
_CHECKPOINT_SECONDS = 5


@dataclasses.dataclass(frozen=True)
class Tried:
    """A plan and its outcome. Its numbers are for all the calls in the profile."""

    plan: tuning_files.Plan
    calls: float
    cost: float
    instructions: float
    sites: Sequence[moves.Site]
    overhead: float
    steps: int

    @classmethod
    def of(cls, plan: tuning_files.Plan, outcome: Mapping[str, Any]) -> "Tried":
        results = outcome["results"]
        calls = results["entry_count"]
        sites = [s for s in outcome["sites"] if s["owners"] and s["frequency"]]
        return cls(
            plan=plan,
            calls=calls,
            cost=calls * results["cost"],
            instructions=calls * results["instructions"],
            sites=sites,
            overhead=calls * sum(site["frequency"] for site in sites),
            steps=outcome["steps"],
        )


class Climber:
    """One function's search. `best` never has more instructions than `default`."""

    def __init__(self, function: parking.Parked, default: Tried):
        self.function = function
        self.default = self.current = self.best = default
        self.trials = 0
        self.proposals: list[tuning_files.Plan] = []
        self._proposed = 0
        # What the function really executes, over what its profile says.
        self.scale = 1.0
        self.is_settled = False
        self._begun = 0
        self._gains: list[tuple[int, float]] = []
        # Edits that won on a plan which another worker has changed since.
        self._overtaken: list[list[moves.Edit]] = []

    @property
    def key(self) -> tuning_files.Key:
        return self.function.name, self.function.fingerprint

    @property
    def gain(self) -> float:
        return self.default.cost - self.best.cost

    @property
    def is_spent(self) -> bool:
        last = self._gains[-1][0] if self._gains else 0
        is_stuck = self.trials > max(last + _PATIENCE, 4 * last)
        return self.is_settled or is_stuck or not self.current.sites

    def promise(self) -> float:
        """Returns the gain that one more step of the allocator is expected to bring."""
        recent = sum(gain for trial, gain in self._gains if 2 * trial > self.trials)
        spent = (1 + self._begun) * (_FORK_STEPS + self.default.steps)
        return self.scale * (_HOPE * self.best.overhead + recent) / spent

    def limit(self, allowance: float = 0) -> float:
        """Returns the cost of a plan that loses that share of the overhead."""
        return self.current.cost * (1 + _TIE) + allowance * self.best.overhead

    def attempt(self, plan: tuning_files.Plan, limit: float) -> Tried | None:
        """Tries a plan, in any thread. Returns None if it fails, or costs too much."""
        outcome = self.function.attempt(
            plan,
            cost_limit=limit / self.default.calls,
            max_steps=1000 + 20 * self.default.steps,
        )
        found = Tried.of(plan, outcome) if outcome else None
        return found if found and found.cost < limit else None

    def start_from(self, found: Tried | None) -> None:
        if found and self._beats(found, self.best):
            self.current = self.best = found

    def propose(self, draw: random.Random) -> list[moves.Edit]:
        """The policy's proposals come first, each as a whole."""
        self._begun += 1
        now = self.current
        if self._proposed < len(self.proposals):
            self._proposed += 1
            return moves.replacing(now.plan, self.proposals[self._proposed - 1])
        if self._overtaken:
            return self._overtaken.pop()
        return moves.propose(now.plan, now.sites, self.proposals, draw)

    def record(
        self,
        base: Tried,
        edits: list[moves.Edit],
        found: Tried | None,
        allowance: float,
    ) -> None:
        """`allowance` is the loss to accept, as a share of the overhead."""
        self.trials += 1
        if not found:
            return
        loss = found.cost - self.current.cost
        if self._beats(found, self.current) or (
            _TIE * found.cost < loss < allowance * self.best.overhead
        ):
            self.current = found
        elif base is not self.current and self._beats(found, base):
            self._overtaken.append(edits)
        if self._beats(found, self.best):
            if (gain := self.best.cost - found.cost) > 1e-4 * self.best.overhead:
                self._gains.append((self.trials, gain))
            self.best = found

    def _beats(self, found: Tried, other: Tried) -> bool:
        if found.instructions > self.default.instructions * (1 + _TIE):
            return False
        if abs(found.cost - other.cost) <= _TIE * other.cost:
            return len(found.plan) < len(other.plan)
        return found.cost < other.cost


def start(
    functions: Sequence[parking.Parked],
    plans: Mapping[tuning_files.Key, tuning_files.Plan],
    acts_on: str | None,
    workers: int,
) -> list[Climber]:
    """Each function starts from the best of no plan, its own and an eviction policy's.

    A range policy's proposals are left to the search, which spends few on cold code.
    `acts_on` is that of the policy in the parked compilers, or None to leave it aside.
    """

    def begin(function: parking.Parked) -> Climber | None:
        empty = tuning_files.Plan()
        outcome = function.attempt(empty)
        if not outcome:
            _log.warning("%s is left out: a trial of it failed.", function.name)
            return None
        climber = Climber(function, Tried.of(empty, outcome))
        # After a small edit, most of a function's earlier plan is still good.
        keys = [key for key in plans if key[0] == function.name]
        for key in [climber.key] if climber.key in plans else keys:
            climber.start_from(climber.attempt(plans[key], climber.limit()))
        try:
            if acts_on == policy_files.RANGES:
                climber.proposals = function.proposals()
            elif acts_on and (outcome := function.attempt(empty, policy=True)):
                rows = {"choices": outcome["choices"]}
                plan = tuning_files.Plan.from_json(empty.to_json() | rows)
                climber.start_from(climber.attempt(plan, climber.limit()))
        except module.ModuleError as error:
            _log.warning("The policy failed on %s: %s", function.name, error)
        return climber

    pool = futures.ThreadPoolExecutor(workers)
    try:
        return [climber for climber in pool.map(begin, functions) if climber]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def calibrate(climbers: Sequence[Climber], counts: counting.Counts) -> None:
    """Shares out the search's time by what cachegrind counted.

    LLVM's frequencies can be far off: a loop that it unrolls may keep its trip count.
    """
    predicted: dict[str, float] = collections.defaultdict(float)
    for climber in climbers:
        predicted[climber.function.name] += climber.default.cost
    for climber in climbers:
        if (name := climber.function.name) in counts and predicted[name]:
            climber.scale = counts[name].cost / predicted[name]


@dataclasses.dataclass(frozen=True, eq=False)
class _Trial:
    """A trial that has begun. `allowance` is as in `Climber.record`."""

    climber: Climber
    base: Tried
    edits: list[moves.Edit]
    allowance: float
    found: futures.Future[Tried | None]


class Search:
    """Adds to `done`. `total_cost` is that of the whole default build."""

    def __init__(
        self,
        climbers: Sequence[Climber],
        done: tuning_files.SearchState,
        total_cost: float,
    ) -> None:
        self._climbers = climbers
        self._done = done
        self._total_cost = total_cost
        self._draw = random.Random(done.trials)
        self._note_gain()

    @property
    def cost_ratio(self) -> float:
        return 1 - sum(c.gain for c in self._climbers) / self._total_cost

    def run(
        self,
        max_seconds: float,
        max_trials: float,
        workers: int,
        save: Callable[[], None],
    ) -> None:
        """Goes on until `done` reaches either limit, or nothing is left."""
        done, shown = self._done, int(self._done.seconds)
        started, saved = time.monotonic() - done.seconds, time.monotonic()
        total = int(max_seconds) if max_seconds < math.inf else None
        # Outcomes that are taken in order repeat. A queue then keeps the workers busy.
        in_order = total is None
        room = workers * (_QUEUE if in_order else 1)
        pool = futures.ThreadPoolExecutor(workers)
        begun: list[_Trial] = []
        try:
            with progress.Progress("searching", total, "s", shown) as bar:
                while (left := max_seconds - done.seconds) > 0:
                    while len(begun) < min(room, max_trials - done.trials) and (
                        trial := self._begin(pool)
                    ):
                        begun.append(trial)
                    if not begun:
                        break
                    for trial in _ended(begun[:1] if in_order else begun, left):
                        begun.remove(trial)
                        self._record(trial)
                    done.seconds = time.monotonic() - started
                    status = f"{done.trials:,} trials, cost {self.cost_ratio:.4f}"
                    bar.advance(int(done.seconds) - shown, status)
                    shown = int(done.seconds)
                    if time.monotonic() - saved > _CHECKPOINT_SECONDS:
                        self._save(save)
                        saved = time.monotonic()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            self._save(save)

    def _save(self, save: Callable[[], None]) -> None:
        for climber in self._climbers:
            self._done.plans.pop(climber.key, None)
            if climber.gain > 0:
                self._done.plans[climber.key] = climber.best.plan
        save()

    def _begin(self, pool: futures.Executor) -> _Trial | None:
        """Begins a trial of the most promising function, if any is left."""
        live = [climber for climber in self._climbers if not climber.is_spent]
        if not live:
            return None
        climber = max(live, key=Climber.promise)
        base, edits = climber.current, climber.propose(self._draw)
        allowance = _TEMPERATURE * self._draw.expovariate(1)
        plan, limit = moves.applied(base.plan, edits), climber.limit(allowance)
        found = pool.submit(climber.attempt, plan, limit)
        return _Trial(climber, base, edits, allowance, found)

    def _record(self, trial: _Trial) -> None:
        found = trial.found.result()
        trial.climber.record(trial.base, trial.edits, found, trial.allowance)
        self._done.trials += 1
        self._note_gain()

    def _note_gain(self) -> None:
        history, ratio = self._done.history, self.cost_ratio
        if self._done.trials and (not history or ratio < history[-1][1] - 2e-5):
            history.append((self._done.trials, ratio))


def _ended(trials: Sequence[_Trial], seconds: float) -> list[_Trial]:
    """Returns the trials that have ended, after a short wait for the first of them."""
    awaited = [trial.found for trial in trials]
    futures.wait(awaited, min(seconds, 0.5), futures.FIRST_COMPLETED)
    return [trial for trial in trials if trial.found.done()]
