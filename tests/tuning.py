"""Helpers for the tests that build and run a whole program by its own commands."""

import json
import shlex

from tests import compiling, helpers

INPUT = shlex.quote(str(helpers.ROOT / "docs" / "configuration.md"))
RUN = f"./program < {INPUT}"


def build(source=compiling.ROUND_TRIP, flags=""):
    path = shlex.quote(str(source))
    return f"$CC -O2 -w {flags} $CFLAGS {path} $LDFLAGS -lm -o program"


def arguments(name, compiler, *further, build=build(), run=RUN):  # noqa: B008
    flags = f"--build={build}", f"--run={run}", f"--clang_path={compiler.clang.path}"
    return [name, *flags, "--rounds=6", *map(str, further)]


def compare(compiler, folder, policy, *further, **commands):
    """Returns the exit status, and the output file's content if there is one."""
    output = folder / "comparison.json"
    flags = f"--policy_path={policy}", f"--output={output}", *further
    status = helpers.command(*arguments("compare", compiler, *flags, **commands))
    return status, json.loads(output.read_text()) if output.exists() else None


def tune(compiler, root, *further, trials=150, **commands):
    budget = [] if trials is None else [f"--max_trials={trials}"]
    flags = f"--root_dir={root}", *budget, *further
    return helpers.command(*arguments("tune", compiler, *flags, **commands))


def read(root, name="result.json"):
    return json.loads((root / name).read_text())
