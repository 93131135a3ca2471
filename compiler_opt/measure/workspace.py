"""Runs the user's build and workload, once for each variant of their program.

Every variant is built and run under the same path, and is moved aside in between.
Programs hold that path in their strings and their search path for libraries, so any
other would make another program.
"""

import contextlib
import dataclasses
import functools
import hashlib
import logging
import os
import pathlib
import re
import shlex
import shutil
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence

from compiler_opt.base import errors, files, hashing, processes
from compiler_opt.clang import bundle, messages, module, plugin, plugin_cache, toolchain
from compiler_opt.measure import links as links_lib
from compiler_opt.measure import source_names

_log = logging.getLogger(__name__)
# Older valgrinds give up on the DWARF 5 of clang. This does not turn -g on.
_FOR_VALGRIND = "-fdebug-default-version=4"
_SHELL = "/bin/sh"


@dataclasses.dataclass(frozen=True)
class Commands:
    """The user's own shell commands, and the seconds that each may take.

    With `notes_links`, a build's links are noted, and it is fit to be laid out anew.
    """

    build: str
    run: str
    build_timeout: float = 1800
    run_timeout: float = 60
    notes_links: bool = True


@dataclasses.dataclass(frozen=True)
class Variant:
    """A finished build.

    Attributes:
        functions: What the plugin logged in it.
        sources: The files that it compiled.
        links: How its programs and libraries were made, by their paths when in place.
        again: Makes it once more.
    """

    name: str
    folder: pathlib.Path
    functions: Sequence[messages.Record]
    sources: Sequence[source_names.SourceFile]
    links: Mapping[pathlib.Path, links_lib.Link]
    again: Callable[[], "Variant"]


@dataclasses.dataclass(frozen=True)
class Execution:
    """One run of the workload. `printed` is a hash of its standard output."""

    result: processes.Result
    printed: bytes

    @property
    def is_silent(self) -> bool:
        return self.printed == hashlib.sha256().digest()


@contextlib.contextmanager
def opened(commands: Commands, clang: toolchain.Clang) -> Iterator["Workspace"]:
    """No file and no process of the builds and the runs outlives the context."""
    # By the command, so that `compare` builds under the path that `tune` did.
    folder = plugin_cache.folder() / "builds" / hashing.name(commands.build)[:16]
    with contextlib.ExitStack() as stack:
        lock = folder.with_suffix(".lock")
        try:
            stack.enter_context(files.locked(lock, wait=False))
        except BlockingIOError:
            _log.info("Waiting for another process that has the same --build.")
            stack.enter_context(files.locked(lock, wait=True))
        shutil.rmtree(folder, ignore_errors=True)  # A killed process may have left it.
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        folder.mkdir()
        with processes.Processes(follow=True) as children:
            yield Workspace(commands, clang, folder, children)


class Workspace:
    """Serves one thread. `folder` may hold the caller's files too."""

    def __init__(
        self,
        commands: Commands,
        clang: toolchain.Clang,
        folder: pathlib.Path,
        children: processes.Processes,
    ) -> None:
        self.commands = commands
        self.clang = clang
        self.folder = folder
        self.children = children
        self.place = folder.resolve() / "build"
        self.linkers = links_lib.find_linkers(clang) if commands.notes_links else {}
        # So that __DATE__ and __TIME__ are the same in all the builds.
        self._date = os.environ.get("SOURCE_DATE_EPOCH", str(int(time.time())))
        self._in_place: pathlib.Path | None = None
        self._uses_lto = False

    def build(
        self,
        name: str,
        policy: bundle.Bundle,
        flags: Sequence[str] = (),
        link_flags: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
    ) -> Variant:
        """Builds from nothing. `name` is for messages, as in "the default build"."""
        _log.info("Making the %s build.", name)
        own = self.folder / uuid.uuid4().hex
        logs, mark = own / "logs", own / "lto"
        logs.mkdir(parents=True)
        (sources := own / "sources").touch()
        again = functools.partial(
            self.build, name, policy, flags, link_flags, environment
        )
        # A hit in a compiler's or a linker's cache would skip the plugin.
        policy = policy.renewed(own / own.name)
        self._bring(None)
        self.place.mkdir()
        self._in_place = own / "build"
        variables = {
            **self._flags(policy, flags, link_flags),
            plugin.LOG_VARIABLE: str(logs),
            plugin.LTO_MARK_VARIABLE: str(mark),
            plugin.SOURCE_LIST_VARIABLE: str(sources),
            "SOURCE_DATE_EPOCH": self._date,
            **links_lib.watch(self.linkers, own / "links"),
            **(environment or {}),
        }
        seconds = self.commands.build_timeout
        result = self._execute([_SHELL, "-c", self.commands.build], seconds, variables)
        # Only now is lld chosen, since some projects do not link with it.
        if mark.exists() and not self._uses_lto and not result.timed_out:
            _log.info("It uses LTO, so it is made again with lld and the plugin.")
            bundle.check_linker(policy, self.clang)
            self._uses_lto = True
            return again()
        policy.check_output(result)
        if result.timed_out:
            raise errors.UserError(
                f"--build did not end within {seconds:g} s, in the {name} build. "
                f"--build_timeout allows more. It last said:{result.ending()}"
            )
        if result.status:
            raise errors.UserError(
                f"--build {_how_it_ended(result)} in the {name} build. It runs in a "
                "new, empty folder, so name the sources by an absolute path. It last "
                f"said:{result.ending()}"
            )
        return Variant(
            name=name,
            folder=self._in_place,
            functions=self._functions(logs),
            sources=source_names.read(sources),
            links=links_lib.surviving(own / "links", self.place),
            again=again,
        )

    def copy(self, variant: Variant) -> Variant:
        self._bring(None)
        folder = self.folder / uuid.uuid4().hex
        shutil.copytree(variant.folder, folder, symlinks=True)
        return dataclasses.replace(variant, folder=folder)

    def run(
        self, variant: Variant, environment: Mapping[str, str] | None = None
    ) -> Execution:
        """Runs the workload, which must succeed."""
        seconds = self.commands.run_timeout
        done = self.run_under([], variant, seconds, environment)
        if done.result.timed_out:
            raise errors.UserError(
                f"--run did not end within {seconds:g} s, with the {variant.name} "
                "build. It is run many times, so a second or so is best; --run_timeout "
                "allows more."
            )
        if done.result.status:
            raise errors.UserError(
                f"--run {_how_it_ended(done.result)} with the {variant.name} build. It "
                "runs many times in the build's folder, so name its inputs by an "
                "absolute path, and let it overwrite its outputs. It last said:"
                f"{done.result.ending()}"
            )
        return done

    def run_under(
        self,
        tool: Sequence[str],
        variant: Variant,
        seconds: float,
        environment: Mapping[str, str] | None = None,
    ) -> Execution:
        """Runs the workload's shell as an argument of `tool`. It may fail."""
        self._bring(variant.folder)
        command = [*tool, _SHELL, "-c", self.commands.run]
        digest = hashlib.sha256()
        reading, writing = os.pipe()

        def read() -> None:  # As it comes, since there may be no end to it.
            with open(reading, "rb", buffering=0) as pipe:
                while chunk := pipe.read(2**16):
                    digest.update(chunk)

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        try:
            result = self._execute(command, seconds, environment or {}, writing)
        finally:
            os.close(writing)
        reader.join(1)  # A server that it left running may hold the pipe.
        return Execution(result, digest.digest())

    def bring(self, variant: Variant) -> None:
        """Moves a build to the `place` where it was made."""
        self._bring(variant.folder)

    def _bring(self, folder: pathlib.Path | None) -> None:
        if folder != self._in_place:
            if self._in_place:
                self.place.rename(self._in_place)
            if folder:
                folder.rename(self.place)
            self._in_place = folder

    def _execute(
        self,
        command: Sequence[str],
        seconds: float,
        variables: Mapping[str, str],
        stdout: int | None = None,
    ) -> processes.Result:
        ours = {
            "PWD": str(self.place),
            # A build may run an instrumented tool of its own, even among the sources.
            "LLVM_PROFILE_FILE": str(self.folder / "unwanted.profraw"),
        }
        return self.children.run(
            command, seconds, {**ours, **variables}, self.place, stdout
        )

    def _flags(
        self, policy: bundle.Bundle, flags: Sequence[str], link_flags: Sequence[str]
    ) -> dict[str, str]:
        # Each function can then be moved by itself.
        further = [_FOR_VALGRIND, *["-ffunction-sections"] * self.commands.notes_links]
        compiling = plugin.flags(self.clang, policy.loader)
        compiling += plugin.quiet(*further, *flags)
        linking = list(link_flags)
        if self._uses_lto:
            # One thread, because `tune` forks the linker. The result is the same.
            linking += [*policy.linker_flags(), "-Wl,--thinlto-jobs=1"]
        added = {"CFLAGS": compiling, "CXXFLAGS": compiling, "LDFLAGS": linking}
        variables = {"CC": self.clang.path, "CXX": self.clang.path_for_cxx()}
        for name, words in added.items():
            # The user's shell may still have the flags of some policy.
            own = without_policy(os.environ.get(name, ""))
            variables[name] = f"{own} {shlex.join(words)}".strip()
        return variables

    def _functions(self, logs: pathlib.Path) -> list[messages.Record]:
        paths, functions = sorted(logs.iterdir()), []
        for path in paths:
            # A compile that failed leaves half a log, and configure scripts have many.
            with contextlib.suppress(module.ModuleError):
                functions += messages.read_logs([path])
        if functions:
            return functions
        if paths and not self._uses_lto:
            raise errors.UserError(
                "--build compiled nothing with optimisation, and only then does LLVM "
                "make eviction decisions. Give CMake -DCMAKE_BUILD_TYPE=Release, or "
                "set CFLAGS=-O2 and CXXFLAGS=-O2: make and configure drop their own "
                "-O2 when those are set."
            )
        raise errors.UserError(
            "--build generated no code with our flags. It must compile from nothing, "
            "with $CC and $CFLAGS or $CXX and $CXXFLAGS, and link with $LDFLAGS. If "
            'a Makefile sets those itself, write: make CC="$CC" CFLAGS="-O2 $CFLAGS"'
        )


def without_policy(flags: str) -> str:
    """Takes out what `compiler-opt flags` printed, and keeps the rest as typed."""

    def word(ending: str) -> str:
        return rf"(?<!\S)('[^']*{ending}'|\S*{ending})(?!\S)"

    start, end = (f" {mark}" for mark in plugin.quiet())
    loader = word(f"/{bundle.LOADER}")
    warnings = r"( -Wno-error=(backend-plugin|profile-instr-\S+))+"
    profile = rf"{start} {word('/profile.profdata')}{warnings}{end}"
    channel = r"\S*-regalloc-evict-interactive-channel-base=\S*"
    return re.sub(rf"{loader}({start} {loader}{end})?({profile})?|{channel}", "", flags)


def _how_it_ended(result: processes.Result) -> str:
    if result.status < 0:
        return f"was ended by a signal ({signal.strsignal(-result.status)})"
    return f"failed with status {result.status}"
