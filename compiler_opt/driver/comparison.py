"""Compiles a corpus with LLVM's heuristic and with a policy, side by side."""

import dataclasses
import logging
import os
import re
from collections.abc import Sequence

from compiler_opt.base import errors, files, progress
from compiler_opt.driver import advisors, workers
from compiler_opt.llvm import compiler as compiler_lib
from compiler_opt.llvm import host, processes
from compiler_opt.llvm import module as module_lib

_log = logging.getLogger(__name__)
_CODE = re.compile(r"^(?:\.l?text\S*|__text)\s+(\d+)", re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class Build:
    """A module, compiled one way. `size` is the bytes in its code sections."""

    allocations: list[host.Allocation]
    size: int
    seconds: float


@dataclasses.dataclass(frozen=True)
class Compared:
    """A module, and its build by each policy; or the `error` of some build."""

    project: str
    module: str
    default: Build | None = None
    policies: Sequence[Build] = ()
    error: str | None = None


def compare(
    corpora: Sequence[module_lib.Corpus],
    compiler: compiler_lib.Compiler,
    policies: Sequence[advisors.Source],
    num_workers: int,
    key_filter: re.Pattern[str] | None = None,
) -> list[Compared]:
    items = [(c.project, module) for c in corpora for module in c.modules]
    compiler.clang.tool("llvm-size")

    def work(
        item: tuple[str, module_lib.Module], children: processes.Processes
    ) -> Compared:
        project, module = item
        default = None

        def build(advisor: host.Advisor) -> Build:
            done = _build(module, compiler, advisor, children)
            kept = [
                function
                for function in done.allocations
                if not key_filter or key_filter.match(os.fsdecode(function.name))
            ]
            return dataclasses.replace(done, allocations=kept)

        try:
            heard = build(advisors.Heuristic())
            # Hearing the default's scores takes time that a plain compile does not.
            seconds = _plain_seconds(module, compiler, children)
            default = dataclasses.replace(heard, seconds=seconds)
            builds = [build(policy.new()) for policy in policies]
        except module_lib.ModuleError as error:
            way = "with the policy" if default else "by default"
            return Compared(project, module.name, default, error=f"{way}, {error}")
        return Compared(project, module.name, default, builds)

    found, functions = [], 0
    with (
        progress.Progress("comparing", len(items), "modules") as bar,
        workers.in_order(work, items, num_workers) as results,
    ):
        for result in results:
            if result.error:
                with bar.paused():
                    _log.warning("%s: %s", result.module, result.error)
            found.append(result)
            functions += sum(len(build.allocations) for build in result.policies[:1])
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


def _plain_seconds(
    module: module_lib.Module,
    compiler: compiler_lib.Compiler,
    children: processes.Processes,
) -> float:
    plain = dataclasses.replace(compiler, plugin=None)
    with files.scratch() as folder:
        return plain.compile(module, folder, children).seconds


def _build(
    module: module_lib.Module,
    compiler: compiler_lib.Compiler,
    advisor: host.Advisor,
    children: processes.Processes,
) -> Build:
    with files.scratch() as folder:
        done = compiler.compile(module, folder, children, advisor)
        # It fails on what is no object, such as bitcode, which has no code either.
        command = [compiler.clang.tool("llvm-size"), "-A", os.fspath(done.object_file)]
        sections = children.run(command, compiler.timeout, {}).output
    return Build(done.allocations, sum(map(int, _CODE.findall(sections))), done.seconds)
