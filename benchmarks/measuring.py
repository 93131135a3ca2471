"""Runs what is measured in a process of its own, to learn its peak memory."""

import json
import os
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

from compiler_opt.clang import module

# Speeds are in decisions, and the bundled traces have live ranges too.
ONLY_DECISIONS = "data.ranges = False"

_ONE_THREAD = {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}


def write_database(
    folder: pathlib.Path, modules: Sequence[module.Module], copies: int = 1
) -> None:
    """Makes the folder a corpus of these modules, for a command to be measured on."""
    entries = [
        {
            "directory": str(item.directory),
            "file": item.arguments()[-1],
            "arguments": ["clang", f"-DCOPY={copy}", *item.arguments()],
        }
        for item in modules
        for copy in range(copies)
    ]
    (folder / "compile_commands.json").write_text(json.dumps(entries))


def python(
    *arguments: str, one_thread: bool = False, package: pathlib.Path | None = None
) -> tuple[str, float]:
    """Returns the output, and the peak gigabytes. `package` holds a compiler_opt/."""
    command = [sys.executable, *arguments]
    variables = os.environ | (_ONE_THREAD if one_thread else {})
    if package:
        variables |= {"PYTHONPATH": str(package), "PYTHONSAFEPATH": "1"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=variables
    ) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"error: {command} failed.")
    return output, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def train(
    *arguments: str, one_thread: bool = False, package: pathlib.Path | None = None
) -> tuple[list[dict[str, Any]], float]:
    """Returns the lines of metrics.jsonl, and the peak gigabytes."""
    with tempfile.TemporaryDirectory() as root:
        command = "-m", "compiler_opt", "train_semisupervised", f"--root_dir={root}"
        arguments += (f"--gin_bindings={ONLY_DECISIONS}",)
        _, memory = python(*command, *arguments, one_thread=one_thread, package=package)
        lines = pathlib.Path(root, "metrics.jsonl").read_text().splitlines()
    return list(map(json.loads, lines)), memory
