"""Helpers for the tests that build and run a whole program by its own commands."""

import json
import shlex

from tests import compiling, helpers

INPUT = shlex.quote(str(helpers.ROOT / "LICENSE"))
RUN = f"./program < {INPUT}"
CROWDED = helpers.ROOT / "tests" / "programs" / "crowded.h"
PRINT_HOT = 'printf("%lu\\n", hot(count, 20000L * count));'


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
    """With a count of trials and of workers, the search is the same on any machine."""
    budget = [] if trials is None else [f"--max_trials={trials}"]
    flags = f"--root_dir={root}", "--num_workers=2", *budget, *further
    return helpers.command(*arguments("tune", compiler, *flags, **commands))


def read(root, name="result.json"):
    return json.loads((root / name).read_text())


def program(folder, body, declarations="static CROWDED(hot, 1)"):
    """Writes a.c, whose main has that body. Returns its --build and its --run."""
    headers = "pthread", "stdio", "stdlib", "string", "sys/wait", "unistd"
    text = "".join(f"#include <{name}.h>\n" for name in headers)
    text += f'#include "{CROWDED}"\n{declarations}\n'
    text += f"int main(int count, char **words) {{ {body} }}\n"
    return {"build": build(compiling.put(folder / "a.c", text)), "run": "./program"}


def twins(folder):
    """Writes a project in which two files of one name each have a static `hot`."""
    for name, salt in (("left", 1), ("right", 77777)):
        compiling.put(
            folder / name / "util.c",
            f'#include "{CROWDED}"\nstatic CROWDED(hot, {salt})\n'
            f"unsigned long {name}(long n) {{ return hot(n, n); }}\n",
        )
    compiling.put(
        folder / "main.c",
        "#include <stdio.h>\nunsigned long left(long), right(long);\n"
        'int main(int n, char **w) { printf("%lu", n > 1 ? right(n) : left(20000)); }',
    )
    return folder
