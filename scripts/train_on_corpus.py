"""Runs train_policy on the corpus's training and validation projects.

    python -m scripts.train_on_corpus --root_dir=runs/policy --encoder=runs/encoder

It takes train_policy's other flags, and expects what build_corpus leaves in corpus/.
"""

import pathlib
import sys

from compiler_opt.cli import main
from scripts import projects

_ROOT = pathlib.Path("corpus")


def corpus_flags() -> list[str]:
    prefixes = {"train": "--", "validation": "--eval_"}
    return [
        f"{prefixes[project.split]}{flag}={path}"
        for project in projects.load()
        if project.split in prefixes
        for flag, path in (
            ("trace", project.trace(_ROOT)),
            ("data_path", project.sources(_ROOT)),
        )
    ]


if __name__ == "__main__":
    main.run(["train_policy", *corpus_flags(), *sys.argv[1:]])
