"""Fetches the suite's programs, and says how to build and run each."""

import dataclasses
import pathlib
import shlex
import tomllib
from collections.abc import Sequence

from absl import flags

from benchmarks.suite import inputs
from compiler_opt.base import errors, files, workers
from compiler_opt.formats import results
from compiler_opt.measure import workspace
from scripts import fetching, projects

_PROGRAMS = flags.DEFINE_list("programs", [], "Names of programs, or of splits.")

ROOT = pathlib.Path("corpus").absolute()
FOLDER = ROOT / "suite"

_OWN = pathlib.Path(__file__).absolute().parent


@dataclasses.dataclass(frozen=True)
class Program:
    """`inputs` has a file for each of `inputs.PURPOSES`.

    `compilations` has the flags of each source file, which is relative to `sources`.
    """

    name: str
    split: str
    sources: pathlib.Path
    compilations: dict[str, list[str]]
    makefile: pathlib.Path
    inputs: dict[str, pathlib.Path]

    def commands(self, purpose: str) -> workspace.Commands:
        jobs = f"--jobs={workers.default_count()}"
        return workspace.Commands(
            build=shlex.join(["make", jobs, f"--file={self.makefile}"]),
            run=shlex.join(["./program", str(self.inputs[purpose])]),
        )

    def check(self, metrics: results.Metrics) -> None:
        """Fails unless a comparison of its builds has all that the suite reports."""
        if metrics["uncounted"]:
            raise errors.UserError(f"{self.name}: {metrics['uncounted']}.")
        if not metrics["same_output"]:
            raise errors.UserError(f"{self.name}: the builds print different things.")


def load(default: Sequence[str] = projects.SPLITS, level: str = "O2") -> list[Program]:
    """Returns those that --programs names, and fetches what they need."""
    listed = tomllib.loads(files.read_text(_OWN / "suite.toml"))
    packages = {project.name: project for project in projects.load()}
    packages |= {n: projects.Project(n, **p) for n, p in listed["packages"].items()}
    wanted = set(_PROGRAMS.value or default)
    if unknown := wanted - {*listed["programs"], *projects.SPLITS}:
        raise errors.UserError(
            f"the suite has no {min(unknown)}. Choose from "
            f"{', '.join([*projects.SPLITS, *listed['programs']])}."
        )

    def fetch(name: str) -> pathlib.Path:
        fetching.fetch(packages[name], folder := packages[name].sources(ROOT))
        return folder

    found = []
    for name, fields in listed["programs"].items():
        kind = fields.pop("input")
        project = dataclasses.replace(packages[name], **fields)
        if wanted & {name, project.split}:
            sources, makefile = fetch(name), FOLDER / f"{name}-{level}.mk"
            compilations = _compilations(project, sources, level)
            files.write_text(makefile, _makefile(sources, compilations))
            made = {p: inputs.make(kind, p, FOLDER, fetch) for p in inputs.PURPOSES}
            found.append(
                Program(name, project.split, sources, compilations, makefile, made)
            )
    return found


def _compilations(
    project: projects.Project, sources: pathlib.Path, level: str
) -> dict[str, list[str]]:
    [driver] = (_OWN / "drivers").glob(f"{project.name}.c*")
    words = [f"-{level}", "-w", "-I.", *shlex.split(project.flags)]
    return {
        name: [word for word in words if not name.endswith(".c") or "=c++" not in word]
        for name in [*project.file_names(sources), str(driver)]
    }


def _makefile(sources: pathlib.Path, compilations: dict[str, list[str]]) -> str:
    def quoted(*words: object) -> str:
        return shlex.join(map(str, words)).replace("$", "$$")

    objects = [f"{number}.o" for number in range(len(compilations))]
    lines = [f"program: {' '.join(objects)}", "\t$(CXX) $^ $(LDFLAGS) -o $@"]
    for target, (name, own) in zip(objects, compilations.items(), strict=True):
        tool = "$(CC) $(CFLAGS)" if name.endswith(".c") else "$(CXX) $(CXXFLAGS)"
        words = quoted(*own, "-c", name)
        lines += [
            f"{target}:",
            f'\there=$$PWD && cd {quoted(sources)} && {tool} {words} -o "$$here/$@"',
        ]
    return "\n".join([*lines, ""])
