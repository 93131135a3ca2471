"""Cuts a corpus down to what a rollout needs, so that it compiles fast.

An excerpt is a few functions that make decisions, as optimised bitcode. Compiling it
repeats only their code generation, in a process that is small and quick to fork.
"""

import collections
import contextlib
import dataclasses
import functools
import logging
import math
import os
import pathlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from compiler_opt.base import errors, files, hashing, processes, progress, workers
from compiler_opt.clang import arguments as arguments_lib
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import inputs, jobs
from compiler_opt.clang import module as module_lib

# Version 1 had no costs, entry counts or checksums.
FORMAT_VERSION = 2

_log = logging.getLogger(__name__)
_INDEX = "excerpts.json"
_FUNCTIONS = 16
_DECISIONS = 1000
# Above this share of its project's cost, a function's weight grows as the square root.
_WARM_SHARE = 0.002
_MOST_WEIGHT = 4
# It costs time, and changes no decision.
_NEEDLESS = "-debug-info-kind="
# The order of a value's uses sways code generation.
_AS_BITCODE = ("-emit-llvm-bc", "-emit-llvm-uselists")

# Each excerpt's functions, as its index has them.
_Rows = dict[str, list[list[Any]]]
# A module, and its project.
_Item = tuple[str, module_lib.Module]


@dataclasses.dataclass(frozen=True)
class Excerpt:
    """Functions of one module.

    Attributes:
        project: The corpus's name.
        module: Compiles the excerpt, and is named as the module that it is from.
        default: Each function's allocation by the heuristic, under its name.
        weights: How much each counts in training. Without a profile that is 1. With
            one, it is 0 for a function that is never called, and up to 4 for a hot one.
    """

    project: str
    module: module_lib.Module
    default: dict[bytes, compiler_lib.Allocation]
    weights: dict[bytes, float] = dataclasses.field(default_factory=dict)

    @property
    def is_hot(self) -> bool:
        return any(round(weight) > 1 for weight in self.weights.values())


def prepare(
    corpora: Sequence[module_lib.Corpus],
    compiler: compiler_lib.Compiler,
    folder: pathlib.Path,
    pool: workers.Pool = workers.EVERY_CORE,
) -> list[Excerpt]:
    """Makes the excerpts in `folder`, but for those that are there already."""
    items = [(c.project, module) for c in corpora for module in c.modules]

    def place(module: module_lib.Module) -> pathlib.Path:
        return folder.absolute() / _key(module, compiler)

    def recall(item: _Item) -> list[Excerpt] | str | None:
        try:
            own = place(item[1])
        except module_lib.ModuleError as error:
            return _left_out(item, error)
        if not own.exists():
            return None
        if not _Cutter(item[1], compiler, own, children).check():
            _log.warning("%s is damaged, so it is made again.", own)
            return None
        return _load(own, *item) if _is_current(own, compiler) else None

    def keep(item: _Item, made: dict[str, bytes] | str) -> list[Excerpt] | str:
        if isinstance(made, str):
            return made
        with files.replacing(own := place(item[1])) as temporary:
            temporary.mkdir()
            for name, data in made.items():
                (temporary / name).write_bytes(data)
        return _load(own, *item)

    work = functools.partial(_cut, compiler)
    lost = functools.partial(_left_out, cause=workers.DEATH)
    files.remove_leftovers(folder)
    found: list[Excerpt] = []
    functions = 0
    with (
        progress.Progress("preparing", len(items), "modules") as bar,
        processes.Processes() as children,
        pool.in_order(work, items, recall, keep, lost) as results,
    ):
        for result in results:
            if isinstance(result, str):
                _log.warning("%s", result)
            else:
                found += result
                functions += sum(len(excerpt.default) for excerpt in result)
            bar.advance(1, f"{functions:,} functions")
    if not found:
        raise errors.UserError(
            f"no function of {', '.join(c.project for c in corpora)} makes an eviction "
            "decision. Use more code, built with optimisation and without -flto; "
            "generate_default_trace says why a corpus has none."
        )
    return _weighed(found)


def first_target(
    corpora: Sequence[module_lib.Corpus], compiler: compiler_lib.Compiler
) -> str:
    """Returns the triple of the first module, or "" if there is none."""
    with files.scratch() as folder, processes.Processes() as children:
        for one in (one for corpus in corpora for one in corpus.modules):
            # A module that fails is reported when the excerpts are made.
            with contextlib.suppress(module_lib.ModuleError):
                for job in compiler.jobs(one, folder, children):
                    if not jobs.is_for_device(job):
                        return jobs.target(job)
    return ""


def _cut(
    compiler: compiler_lib.Compiler, item: _Item, children: processes.Processes
) -> dict[str, bytes] | str:
    """Returns the files of a module's excerpts, or says why there are none."""
    try:
        with files.scratch(children.folder) as folder:
            _Cutter(item[1], compiler, folder, children).cut()
            return {path.name: path.read_bytes() for path in folder.iterdir()}
    except module_lib.ModuleError as error:
        return _left_out(item, error)


def _left_out(item: _Item, cause: object) -> str:
    return f"{item[0]}: {item[1].name} is left out: {cause}"


def _weighed(found: list[Excerpt]) -> list[Excerpt]:
    totals: dict[str, float] = collections.defaultdict(float)
    for excerpt in found:
        for one in excerpt.default.values():
            totals[excerpt.project] += one.cost * (one.entry_count or 0)

    def weight(one: compiler_lib.Allocation, total: float) -> float:
        if not total or not one.entry_count:
            return float(not total)
        share = one.cost * one.entry_count / total
        return min(max(math.sqrt(share / _WARM_SHARE), 1), _MOST_WEIGHT)

    return [
        dataclasses.replace(
            e,
            weights={n: weight(one, totals[e.project]) for n, one in e.default.items()},
        )
        for e in found
    ]


def called(found: Sequence[Excerpt]) -> list[Excerpt]:
    """Leaves out the functions that a profile saw no call of."""
    return only(found, lambda excerpt, one: bool(excerpt.weights[one.name]))


def only(
    found: Sequence[Excerpt],
    is_wanted: Callable[[Excerpt, compiler_lib.Allocation], bool],
) -> list[Excerpt]:
    """Returns the excerpts that have wanted functions, with those alone."""
    kept = [
        dataclasses.replace(
            e, default={n: one for n, one in e.default.items() if is_wanted(e, one)}
        )
        for e in found
    ]
    return [excerpt for excerpt in kept if excerpt.default]


def _key(module: module_lib.Module, compiler: compiler_lib.Compiler) -> str:
    parts = module.name, module.arguments(), compiler.cflags, compiler.clang.identity
    return hashing.name((str(module.directory), parts))


def _is_current(folder: pathlib.Path, compiler: compiler_lib.Compiler) -> bool:
    """Tells whether the sources are still those that the excerpts were cut from."""
    with files.reading_json(folder / _INDEX, FORMAT_VERSION) as stored:
        if not (source := stored.get("source")):  # Release 0.4 did not note it.
            return True
        read = inputs.Inputs(**source["inputs"])
        return source["environment"] == compiler.environment and read.are_current()


def _load(
    folder: pathlib.Path, project: str, module: module_lib.Module
) -> list[Excerpt]:
    with files.reading_json(folder / _INDEX, FORMAT_VERSION) as stored:
        return [
            Excerpt(
                project,
                _from_bitcode(module, stored["flags"], folder / name),
                {one.name: one for one in map(_allocation, functions)},
            )
            for name, functions in stored["excerpts"].items()
        ]


def _allocation(row: Sequence[Any]) -> compiler_lib.Allocation:
    name, score, decisions, cost, calls = row
    return compiler_lib.Allocation(
        os.fsencode(name), score, decisions, cost=cost, entry_count=calls
    )


def _from_bitcode(
    module: module_lib.Module, flags: list[str], bitcode: pathlib.Path
) -> module_lib.Module:
    words = [*flags, "-emit-obj", "-disable-llvm-passes", "-x", "ir", str(bitcode)]
    return module.with_arguments(words)


def for_excerpts(compiler: compiler_lib.Compiler) -> compiler_lib.Compiler:
    """An excerpt's command has the cflags in it."""
    return dataclasses.replace(compiler, cflags=())


@dataclasses.dataclass(frozen=True)
class _Cutter:
    module: module_lib.Module
    compiler: compiler_lib.Compiler
    folder: pathlib.Path
    children: processes.Processes

    def cut(self) -> None:
        flags: list[str] = []
        names, read = [], None
        with files.scratch(self.children.folder) as scratch:
            if job := self._job(scratch):
                bitcode, flags, read = self._optimize(job, scratch)
                groups = _groups(self._allocate(flags, bitcode, scratch))
                for number, group in enumerate(groups):
                    names.append(f"{number}.bc")
                    self._extract(bitcode, group, self.folder / names[-1])
        self._write_index(flags, names, read)

    def check(self) -> bool:
        """Tells whether the folder is whole. It upgrades one of version 1."""
        try:
            with files.reading_json(self.folder / _INDEX, FORMAT_VERSION) as stored:
                if "sha256" in stored:
                    return stored["sha256"] == self._checksums(stored["excerpts"])
                before = self._names(stored["excerpts"])
                # Bitcode that is cut fails to compile, or has lost its functions.
                after = self._write_index(stored["flags"], stored["excerpts"])
                return self._names(after) == before
        except (errors.UserError, module_lib.ModuleError, OSError):
            return False

    @staticmethod
    def _names(excerpts: _Rows) -> set[str]:
        return {row[0] for rows in excerpts.values() for row in rows}

    def _checksums(self, names: Iterable[str]) -> dict[str, str]:
        return {name: hashing.of_file(self.folder / name) for name in names}

    def _write_index(
        self, flags: list[str], names: Iterable[str], read: inputs.Inputs | None = None
    ) -> _Rows:
        """Measures each again, since a function's neighbours can sway its results."""
        with files.scratch(self.children.folder) as scratch:
            excerpts: _Rows = {
                name: [
                    [os.fsdecode(a.name), a.score, a.decisions, a.cost, a.entry_count]
                    for a in self._allocate(flags, self.folder / name, scratch)
                ]
                for name in names
            }
        excerpts = {name: rows for name, rows in excerpts.items() if rows}
        files.write_json(
            self.folder / _INDEX,
            {
                "format_version": FORMAT_VERSION,
                "flags": flags,
                "excerpts": excerpts,
                "sha256": self._checksums(excerpts),
                "source": read
                and {"inputs": vars(read), "environment": self.compiler.environment},
            },
        )
        return excerpts

    def _job(self, scratch: pathlib.Path) -> jobs.Job | None:
        found = self.compiler.jobs(self.module, scratch, self.children)
        own = [job for job in found if not jobs.is_for_device(job)]
        return next(filter(jobs.can_evict, own), None)

    def _optimize(
        self, job: jobs.Job, scratch: pathlib.Path
    ) -> tuple[pathlib.Path, list[str], inputs.Inputs | None]:
        """Returns the optimised module, the flags that compile it, and what it read."""
        words = arguments_lib.without_outputs(job)
        words = [word for word in words if word not in jobs.MACHINE_CODE]
        words = [word for word in words if not word.startswith(_NEEDLESS)]
        emit = [*words, *_AS_BITCODE]
        plain = for_excerpts(self.compiler.plain())
        done = plain.compile(
            self.module.with_arguments(emit), scratch, self.children, notes_inputs=True
        )
        words = done.arguments[: -len(_AS_BITCODE)]
        if "-x" not in words:
            raise module_lib.ModuleError("its command names no language with -x.")
        start = len(words) - 1 - words[::-1].index("-x")
        del words[start : start + 3]
        flags = [word for word in words if not word.startswith("-fthinlto-index=")]
        return done.object_file.rename(scratch / "module.bc"), flags, done.inputs

    def _allocate(
        self, flags: list[str], bitcode: pathlib.Path, scratch: pathlib.Path
    ) -> list[compiler_lib.Allocation]:
        module = _from_bitcode(self.module, flags, bitcode)
        done = for_excerpts(self.compiler).compile(module, scratch, self.children)
        return done.allocations()

    def _extract(
        self,
        bitcode: pathlib.Path,
        group: list[compiler_lib.Allocation],
        path: pathlib.Path,
    ) -> None:
        command = [self.compiler.clang.tool("llvm-extract"), "--keep-const-init"]
        command += [f"--func={os.fsdecode(function.name)}" for function in group]
        command += [str(bitcode), "-o", str(path)]
        result = self.children.run(command, self.compiler.timeout, {})
        compiler_lib.check_room(result, self.folder)
        if result.status:
            raise module_lib.ModuleError(f"llvm-extract failed:{result.excerpt()}")


def _groups(
    functions: list[compiler_lib.Allocation],
) -> Iterator[list[compiler_lib.Allocation]]:
    """Puts functions of like size together, so the large ones can be passed over."""
    group: list[compiler_lib.Allocation] = []
    for function in sorted(functions, key=lambda function: function.decisions):
        held = sum(member.decisions for member in group)
        if group and (
            len(group) == _FUNCTIONS or held + function.decisions > _DECISIONS
        ):
            yield group
            group = []
        group.append(function)
    if group:
        yield group
