"""Compiles a corpus with LLVM's heuristic and with a policy, side by side."""

import dataclasses
import logging
import os
import re
from collections.abc import Sequence

from compiler_opt.base import errors, files, processes, progress, workers
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import module as module_lib
from compiler_opt.clang import policies as policies_lib
from compiler_opt.measure import costs

_log = logging.getLogger(__name__)
_CODE = re.compile(r"^(?:\.l?text\S*|__text)\s+(\d+)", re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class Build:
    """A module, compiled one way. `size` is the bytes in its code sections."""

    functions: Sequence[costs.Named]
    size: int
    seconds: float


@dataclasses.dataclass(frozen=True)
class Compared:
    """A module, by default and with the policy; or the `error` of some build."""

    project: str
    module: str
    default: Build | None = None
    policy: Build | None = None
    error: str | None = None


def compare(
    corpora: Sequence[module_lib.Corpus],
    compiler: compiler_lib.Compiler,
    policy: policies_lib.Policy,
    num_workers: int,
    key_filter: re.Pattern[str] | None = None,
) -> list[Compared]:
    items = [(c.project, module) for c in corpora for module in c.modules]
    compiler.clang.tool("llvm-size")
    compiler, ours = policy.baseline(compiler), policy.applied_by(compiler)

    def work(
        item: tuple[str, module_lib.Module], children: processes.Processes
    ) -> Compared:
        project, module = item
        default = None

        def build(way: compiler_lib.Compiler) -> Build:
            done = _build(module, way, children)
            kept = [
                f for f in done.functions if not key_filter or key_filter.match(f[0])
            ]
            return dataclasses.replace(done, functions=kept)

        try:
            scored = build(compiler)
            # Counting the default's decisions takes time that a plain compile does not.
            seconds = _seconds(module, compiler.plain(), children)
            default = dataclasses.replace(scored, seconds=seconds)
            return Compared(project, module.name, default, build(ours))
        except module_lib.ModuleError as error:
            way = "with the policy" if default else "by default"
            return Compared(project, module.name, default, error=f"{way}, {error}")

    found, functions = [], 0
    with (
        progress.Progress("comparing", len(items), "modules") as bar,
        workers.in_order(work, items, num_workers) as results,
    ):
        for result in results:
            if result.error:
                _log.warning("%s: %s", result.module, result.error)
            found.append(result)
            if result.policy:
                functions += sum(
                    bool(r["decisions"]) for _, r in result.policy.functions
                )
            bar.advance(1, f"{functions:,} functions")
    if not functions:
        failed = sum(bool(result.error) for result in found)
        raise errors.UserError(
            f"no function of {', '.join(c.project for c in corpora)} made an eviction "
            f"decision, and {failed} of {len(found)} module(s) failed. Use more code, "
            "built with optimisation and without -flto; --cflags adds flags."
            + " Check --key_filter too."
            * bool(key_filter)
        )
    return found


def _seconds(
    module: module_lib.Module,
    compiler: compiler_lib.Compiler,
    children: processes.Processes,
) -> float:
    with files.scratch() as folder:
        return compiler.compile(module, folder, children, log=None).seconds


def _build(
    module: module_lib.Module,
    compiler: compiler_lib.Compiler,
    children: processes.Processes,
) -> Build:
    with files.scratch() as folder:
        done = compiler.compile(module, folder, children)
        functions = [function.named_results for function in done.functions()]
        seconds = done.seconds
        # It fails on what is no object, such as bitcode, which has no code either.
        command = [compiler.clang.tool("llvm-size"), "-A", os.fspath(done.object_file)]
        sections = children.run(command, compiler.timeout, {}).output
    longest = max((results["decisions"] for _, results in functions), default=0)
    if compiler.policy and longest > policies_lib.MAX_DECISIONS:
        # A real build does not pay for counting the decisions past the limit.
        seconds = _seconds(module, compiler, children)
    return Build(functions, sum(map(int, _CODE.findall(sections))), seconds)
