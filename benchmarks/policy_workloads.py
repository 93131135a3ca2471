"""Builds real programs through `cc`, checks them, and counts what they execute.

    python -m scripts.build_corpus
    python -m benchmarks.policy_workloads --policy_path=runs/policy

Each program is built by default, with the policy and with a random one, the last two
under -verify-machineinstrs. All must pass their own checks and print the same. The
counts are cachegrind's, so this needs valgrind.
"""

import dataclasses
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent import futures

from absl import flags

from compiler_opt.base import errors
from compiler_opt.driver import workers
from compiler_opt.llvm import compiler as compiler_lib
from compiler_opt.runtime import policy_files
from scripts import launching

_POLICY = flags.DEFINE_string("policy_path", None, "The policy.", required=True)
_SOURCES = flags.DEFINE_string("sources", "corpus/sources", "A folder of projects.")

_OWN = pathlib.Path(__file__).with_name("workloads")
_SECONDS = 1800


@dataclasses.dataclass(frozen=True)
class _Workload:
    name: str
    files: Sequence[pathlib.Path]
    flags: Sequence[str]
    argument: pathlib.Path


def _workloads(sources: pathlib.Path) -> list[_Workload]:
    deflate, quickjs, lua = (sources / n for n in ("libdeflate", "quickjs", "lua"))
    if not all(folder.is_dir() for folder in (deflate, quickjs, lua)):
        raise errors.UserError(f"{sources} lacks a project. Run `make corpus` first.")
    return [
        _Workload(
            "libdeflate",
            [
                *sorted(deflate.glob("lib/*.c")),
                *deflate.glob("lib/x86/*.c"),
                _OWN / "round_trip.c",
            ],
            [f"-I{deflate}"],
            quickjs / "quickjs.c",
        ),
        _Workload(
            "quickjs",
            [*sorted(quickjs.glob("*.c"), reverse=True), _OWN / "run_script.c"],
            [f"-I{quickjs}", "-D_GNU_SOURCE", "-DCONFIG_BIGNUM", '-DCONFIG_VERSION=""'],
            _OWN / "checks.js",
        ),
        _Workload(
            "lua",
            sorted(set(lua.glob("l*.c")) - {lua / "ltests.c"}),
            # Or the hash seed, and so the counts, would follow the clock.
            ["-Dluai_makeseed(L)=0", "-Dl_randomizePivot()=0"],
            _OWN / "checks.lua",
        ),
    ]


def _run(*command: object) -> str:
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, timeout=_SECONDS)
    if done.returncode:
        raise errors.UserError(f"{words} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def _measure(
    workload: _Workload, clang: str, policy: str | None
) -> tuple[str, dict[str, int]]:
    """Returns what the program prints, and cachegrind's counts."""
    compiler = [clang]
    if policy:
        launcher = [sys.executable, "-m", "compiler_opt", "cc"]
        compiler = [*launcher, f"--policy_path={policy}", "--", clang]
        compiler += ["-mllvm", "-verify-machineinstrs"]
    with tempfile.TemporaryDirectory() as scratch:
        program, counts = (os.path.join(scratch, n) for n in ("program", "counts"))
        _run(
            *compiler,
            "-O2",
            "-w",
            *workload.flags,
            *workload.files,
            "-lm",
            "-o",
            program,
        )
        output = _run(program, workload.argument)
        valgrind = "valgrind", "--tool=cachegrind", "--cache-sim=yes"
        _run(*valgrind, f"--cachegrind-out-file={counts}", program, workload.argument)
        lines = pathlib.Path(counts).read_text().splitlines()
    names, totals = (
        next(line.split()[1:] for line in lines if line.startswith(key))
        for key in ("events:", "summary:")
    )
    return output, dict(zip(names, map(int, totals), strict=True))


def main(_: list[str]) -> None:
    if not shutil.which("valgrind"):
        raise errors.UserError("there is no valgrind on PATH. Install it.")
    clang = compiler_lib.find(None, [], _SECONDS).clang.path
    policies = {"default": None, "policy": _POLICY.value, "random": policy_files.RANDOM}
    with futures.ThreadPoolExecutor(workers.default_count()) as pool:
        started = {
            workload.name: {
                name: pool.submit(_measure, workload, clang, policy)
                for name, policy in policies.items()
            }
            for workload in _workloads(pathlib.Path(_SOURCES.value))
        }
        print(f"{'':20}{'instructions':>16}{'reads':>16}{'writes':>16}")
        for workload, builds in started.items():
            expected, default = builds["default"].result()
            for name, build in builds.items():
                output, counts = build.result()
                if output != expected:
                    raise errors.UserError(f"{workload}, {name}: it printed {output}")
                cells = [
                    f"{counts[n] / default[n]:.4f}"
                    if policies[name]
                    else f"{counts[n]:,}"
                    for n in ("Ir", "Dr", "Dw")
                ]
                print(f"{f'{workload}, {name}':20}", *(f"{c:>15}" for c in cells))
    print("Every build passed its checks, and the machine verifier.")


if __name__ == "__main__":
    launching.run(main)
