"""Compiles one module, with the plugin or without."""

import dataclasses
import pathlib
import re
import signal
import time
from collections.abc import Sequence

from compiler_opt.base import errors, files
from compiler_opt.llvm import arguments as arguments_lib
from compiler_opt.llvm import host as host_lib
from compiler_opt.llvm import jobs as jobs_lib
from compiler_opt.llvm import module as module_lib
from compiler_opt.llvm import plugin_cache, processes, toolchain

# The first LLVM that lets a plugin add passes to code generation.
_OLDEST = 21
_LOG_VARIABLE = "COMPILER_OPT_LOG"
# Warnings are of no use here, and clang makes errors of some that gcc lets pass.
_QUIET = ("-w", "-Wno-everything", "-fno-color-diagnostics")
_REFUSED_FLAG = re.compile(
    r"error: (?:(?:unknown argument:?|unsupported option) '([^']+)'"
    r"|unsupported argument '([^']+)' to option '([^']+)')"
)
_CRASH = re.compile(r"PLEASE submit a bug report|failed due to signal|Stack dump:")


@dataclasses.dataclass(frozen=True)
class Compilation:
    """What a compiler left in its folder.

    Attributes:
        object_file: Or whatever else the command makes.
        log: The plugin's, if one was asked for and machine code was generated.
        uses_lto: Whether the command has -flto.
        dropped_flags: Those of the module's own that clang does not have.
        allocations: The functions that the advisor, if any, was asked about.
        output: What the compiler printed.
        seconds: How long it ran.
    """

    object_file: pathlib.Path
    log: pathlib.Path
    uses_lto: bool
    dropped_flags: tuple[str, ...]
    allocations: list[host_lib.Allocation]
    output: str
    seconds: float


@dataclasses.dataclass(frozen=True)
class Compiler:
    """A clang and how to run it. `cflags` follow each module's own, so they win."""

    clang: toolchain.Clang
    plugin: pathlib.Path | None
    cflags: Sequence[str]
    timeout: float

    def compile(
        self,
        module: module_lib.Module,
        folder: pathlib.Path,
        children: processes.Processes,
        advisor: host_lib.Advisor | None = None,
        logs: bool = False,
    ) -> Compilation:
        """Writes only into `folder`, an absolute path. Raises ModuleError."""
        object_file, log = folder / "module.o", folder / "log"
        environment = {"TMPDIR": str(folder)}
        environment |= {_LOG_VARIABLE: str(log)} if logs else {}
        own = module.arguments()
        dropped: list[str] = []
        while True:
            arguments = [word for word in own if word not in dropped]
            arguments += self.cflags
            started = time.monotonic()
            try:
                with host_lib.serving(advisor) as host:
                    result = children.run(
                        self._command(arguments, object_file),
                        self.timeout,
                        environment | host.environment,
                        module.directory,
                        host.descriptors,
                    )
            except (OSError, ValueError) as error:
                raise module_lib.ModuleError(
                    f"cannot run the compiler in {module.directory}: {error}."
                ) from error
            # Asking clang beats keeping a list of all that only gcc has.
            refused = {
                flag or option + value
                for flag, value, option in _REFUSED_FLAG.findall(result.output)
            }
            further = sorted(refused.intersection(own).difference(dropped))
            if not (result.status and further):
                break
            dropped += further
        self._check(result)
        return Compilation(
            *(object_file, log, arguments_lib.uses_lto(arguments), tuple(dropped)),
            *(host.allocations, result.output, time.monotonic() - started),
        )

    def jobs(
        self,
        module: module_lib.Module,
        folder: pathlib.Path,
        children: processes.Processes,
    ) -> list[jobs_lib.Job]:
        """Returns what the driver would run for a module, without the plugin."""
        if arguments_lib.is_cc1(own := module.arguments()):
            return [[*own, *self.cflags]]
        asking = dataclasses.replace(self, plugin=None, cflags=[*self.cflags, "-###"])
        return jobs_lib.parse(asking.compile(module, folder, children).output)

    def _command(self, arguments: list[str], output: pathlib.Path) -> list[str]:
        if arguments_lib.is_cc1(arguments):
            ours = ["-w"]
        else:
            ours = ["-c", "-fno-crash-diagnostics", *_QUIET]
        if self.plugin:
            ours += loading(self.plugin, arguments)
        return [self.clang.path, *arguments, *ours, "-o", str(output)]

    def _check(self, result: processes.Result) -> None:
        if result.timed_out:
            raise module_lib.TimeLimitError(
                f"it took over {self.timeout:g} s. --compilation_timeout allows more."
            )
        if result.status < 0 or (result.status and _CRASH.search(result.output)):
            cause = signal.strsignal(-result.status) if result.status < 0 else None
            raise module_lib.CrashError(
                f"the compiler crashed ({cause or f'status {result.status}'}):"
                f"{result.excerpt()}"
            )
        # Given a ThinLTO index that it cannot read, clang says so and exits with 0.
        if result.status or result.output.startswith("Error loading"):
            raise module_lib.ModuleError(f"the compiler failed:{result.excerpt()}")


def loading(plugin: pathlib.Path, arguments: Sequence[str]) -> list[str]:
    """Returns the flags that add the plugin to a command of the driver, or of -cc1."""
    is_cc1 = arguments_lib.is_cc1(arguments)
    return ["-load", str(plugin)] if is_cc1 else [f"-fplugin={plugin}"]


def find(clang_path: str | None, cflags: Sequence[str], timeout: float) -> Compiler:
    """Returns the given clang, or the newest suitable one, with its plugin."""
    try:
        expanded = list(arguments_lib.expand_response_files(cflags, pathlib.Path()))
    except module_lib.ModuleError as error:
        raise errors.UserError(f"--cflags: {error}") from error
    flags = arguments_lib.without_outputs(expanded)
    return toolchain.choose(
        clang_path, lambda clang: Compiler(clang, plugin_for(clang), flags, timeout)
    )


def plugin_for(clang: toolchain.Clang) -> pathlib.Path:
    if clang.version[0] < _OLDEST:
        raise errors.UserError(
            f"{clang.path} is version {clang.version[0]}, which is too old: the plugin "
            f"takes {_OLDEST} or later. {toolchain.INSTALL}"
        )

    def check(plugin: pathlib.Path) -> None:
        with files.scratch() as scratch:
            log = scratch / "log"
            result = plugin_cache.probe(clang, plugin, {_LOG_VARIABLE: str(log)})
            if not log.exists():
                raise plugin_cache.ProbeError(result)

    return plugin_cache.checked(clang, "Collector", check)
