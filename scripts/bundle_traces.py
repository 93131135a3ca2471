"""Renews traces/ from the corpus, with the page that says where they come from.

python -m scripts.bundle_traces
"""

import gzip
import pathlib
from typing import TypeGuard

from absl import flags

from compiler_opt.base import errors, files, hashing
from compiler_opt.trace import index, parsing, records
from scripts import launching, projects

_ROOT = flags.DEFINE_string("corpus_dir", "corpus", "build_corpus's --output_dir.")

# Of the functions, for their live ranges. It keeps the traces under 15 MB.
_SHARE = 0.44
_TRACES = pathlib.Path(__file__).resolve().parent.parent / "traces"
_PAGE = """\
# Bundled traces

Eviction decisions of LLVM's default heuristic, and live ranges with the labels of
[`probe`'s tasks](../docs/probing.md), at `-O2`, from {compilers}.
The live ranges are those of {share:.0%} of the functions. The two validation projects
have them at `-Oz` too.
They are part of [the corpus](../docs/model_card.md#the-corpus), and hold opcodes,
allocator features and the names of functions, variables and files, but no source code.
`make traces` collects them again, as [corpus.toml](../scripts/corpus.toml) pins them,
and writes this page.

They derive from these projects, whose authors keep the credit and whose licences apply.

| Trace | Split | Project | Taken from | Licence | Decisions | Live ranges |
| --- | --- | --- | --- | --- | --- | --- |
{rows}
"""


def _is_kept(payload: object) -> TypeGuard[bytes]:
    """Keeps all decisions, and the live ranges of the same functions at each level."""
    if not isinstance(payload, bytes) or not (parsed := parsing.parse(payload)):
        raise errors.UserError("the corpus is damaged. Collect it again.")
    return not parsed.ranges or hashing.digest(parsed.name)[0] < 256 * _SHARE


def main(_: list[str]) -> None:
    listed = {project.name: project for project in projects.load()}
    rows, compilers = [], set()
    for project in map(listed.__getitem__, projects.BUNDLED):
        if project.split == "test":
            raise errors.UserError(f"{project.name} is a test project; leave it out.")
        builds = ["O2", projects.LABELLED]
        builds += ["ranges/Oz"] * (project.split == "validation")
        parts = [project.trace(pathlib.Path(_ROOT.value), build) for build in builds]
        kept = [p for part in parts for p in records.read(part) if _is_kept(p)]
        # As one stream they take much less room than each compressed alone.
        trace = _TRACES / parts[0].name
        files.write_bytes(
            trace, gzip.compress(b"".join(map(records.frame, kept)), mtime=0)
        )
        entries = index.build([str(trace)])
        compilers |= {str(entry.numbering) for entry in entries}
        cells = [f"`{project.name}`", project.split, project.about.partition(":")[0]]
        cells += [
            project.package,
            project.licence,
            f"{index.count_decisions(entries):,}",
        ]
        rows.append(f"| {' | '.join(cells)} | {sum(e.ranges for e in entries):,} |")
    page = _PAGE.format(
        compilers=" and ".join(sorted(compilers)), rows="\n".join(rows), share=_SHARE
    )
    files.write_text(_TRACES / "README.md", page)


if __name__ == "__main__":
    launching.run(main)
