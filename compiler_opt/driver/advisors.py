"""Those who can make a compiler's decisions."""

import dataclasses
import functools
import zlib
from collections.abc import Callable

from compiler_opt.base import hashing
from compiler_opt.llvm import host
from compiler_opt.runtime import policy as policy_lib
from compiler_opt.runtime import policy_files


class Heuristic:
    """Leaves every decision to LLVM, so that its scores can be heard."""

    def prepare(self, greeting: host.Greeting) -> bool:
        return False

    def advise(self, question: host.Question) -> host.Answer:
        return host.Answer(host.HEURISTIC)


class Random:
    """Takes any legal column, but always the same one for the same decision."""

    def prepare(self, greeting: host.Greeting) -> bool:
        return False

    def advise(self, question: host.Question) -> host.Answer:
        (legal,) = question.legal.nonzero()
        lot = zlib.crc32(question.state.tobytes(), question.step or 0)
        return host.Answer(int(legal[lot % legal.size]))


class Learned:
    def __init__(self, policy: policy_lib.Policy) -> None:
        self._policy = policy

    def prepare(self, greeting: host.Greeting) -> bool:
        self.runner = policy_lib.Runner(
            self._policy, greeting.numbering, greeting.state, greeting.instruction
        )
        return self._policy.encoder is not None

    def advise(self, question: host.Question) -> host.Answer:
        return host.Answer(
            self.runner.choose(question.state, question.counts, question.instructions)
        )


@dataclasses.dataclass(frozen=True)
class Source:
    """Makes an advisor for each compilation. `identity` is the same on any machine."""

    new: Callable[[], host.Advisor]
    identity: str


def load(policy_path: str) -> Source:
    if policy_path == policy_files.RANDOM:
        return Source(Random, policy_files.RANDOM)
    return of_policy(policy_files.named(policy_path))


def of_policy(saved: policy_files.SavedPolicy) -> Source:
    new = functools.partial(Learned, policy_lib.Policy(saved))
    return Source(new, hashing.name(saved.checksums)[:16])
