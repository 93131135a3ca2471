"""Reads what clang's driver would do, from what it prints under -###."""

import re

from compiler_opt.clang import arguments

_JOB = re.compile(r'^(?: "(?:[^"\\]|\\.)*")+$', re.MULTILINE | re.DOTALL)
_WORD = re.compile(r'"((?:[^"\\]|\\.)*)"', re.DOTALL)

MACHINE_CODE = ("-emit-obj", "-S")

Job = list[str]


def parse(output: str) -> list[Job]:
    """Returns the arguments, from -cc1 on, of each run of the compiler proper."""
    commands = [
        [re.sub(r"\\(.)", r"\1", word) for word in _WORD.findall(line)]
        for line in _JOB.findall(output)
    ]
    return [words[1:] for words in commands if arguments.is_cc1(words[1:])]


def optimizes(job: Job) -> bool:
    levels = [word for word in job if re.fullmatch(r"-O(\d*|[szg]|fast)", word)]
    return bool(levels) and levels[-1] != "-O0"


def can_evict(job: Job) -> bool:
    """Tells whether the job makes machine code with the greedy allocator."""
    return optimizes(job) and any(action in job for action in MACHINE_CODE)


def target(job: Job) -> str:
    return job[job.index("-triple") + 1] if "-triple" in job[:-1] else ""


def is_for_device(job: Job) -> bool:
    """Tells the device's part of a HIP, CUDA, SYCL or OpenMP offload compile."""
    return any(re.fullmatch(r"-f\w+-is-(target-)?device", word) for word in job)


def defers_to_linker(job: Job) -> bool:
    return optimizes(job) and arguments.uses_lto(job) and "-E" not in job
