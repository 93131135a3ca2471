"""Runs train_policy on the corpus's training and validation projects.

    python -m scripts.train_on_corpus --root_dir=runs/policy --encoder=runs/encoder

It takes train_policy's other flags, and expects what `make corpus` leaves in corpus/.
"""

import pathlib
import sys

from compiler_opt.cli import main
from scripts import projects

_ROOT = pathlib.Path("corpus")


def corpus_flags() -> list[str]:
    prefixes = {"train": "--", "validation": "--eval_"}
    words = []
    for project in projects.load():
        if project.has("O2") and (prefix := prefixes.get(project.split)):
            words += [f"{prefix}trace={project.trace(_ROOT)}"]
            words += [f"{prefix}data_path={project.sources(_ROOT)}"]
    for split, prefix in prefixes.items():
        for sources in sorted(_ROOT.glob("sources/*")):
            if (build := projects.profiled(sources, split, "O2")).exists():
                words += [f"{prefix}data_path={build}"]
    return words


if __name__ == "__main__":
    main.run(["train_policy", *corpus_flags(), *sys.argv[1:]])
