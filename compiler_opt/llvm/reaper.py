"""A program that kills its parent's process groups when the parent is killed.

Each line of its input is a group that has started, or negated, one that has ended.
The input ends when the parent does, by whatever signal.
"""

import contextlib
import os
import signal
import sys


def main() -> None:
    groups: set[int] = set()
    for number in map(int, sys.stdin):
        if number > 0:
            groups.add(number)
        else:
            groups.discard(-number)
    for group in groups:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    main()
