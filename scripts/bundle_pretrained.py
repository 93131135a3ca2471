"""Puts a pretraining run, and a policy on its frozen encoder, into the package.

python -m scripts.bundle_pretrained runs/encoder runs/policy
"""

import pathlib
import shutil

from compiler_opt.base import errors, files, pretrained
from compiler_opt.runs import folders
from compiler_opt.runtime import export_files, policy_files
from scripts import launching


def main(arguments: list[str]) -> None:
    if len(arguments) != 3:
        raise errors.UserError("name the pretraining run, then the policy's.")
    root, policy_root = map(pathlib.Path, arguments[1:])
    policy = policy_files.find(policy_root)
    ours, theirs = (
        export and (export.folder / export_files.COLUMNS_MODEL).read_bytes()
        for export in (export_files.find(root), policy.encoder)
    )
    if ours != theirs:
        raise errors.UserError(
            f"{policy_root} does not read the encoder of {root}. Train it with "
            f"--encoder={root}, and without fine-tuning."
        )
    run = folders.RunFolder(root)
    kept = [run.description, run.config, run.metrics, run.findings]
    kept += [run.sample, run.best_checkpoint]
    with files.replacing(pretrained.RUN) as new:
        shutil.copytree(str(run.vocabulary), new / run.vocabulary.name)
        for path in kept:
            name = pathlib.Path(str(path)).relative_to(root)
            files.write_bytes(new / name, path.read_bytes())
    files.copy_folder(policy.folder, pretrained.POLICY)


if __name__ == "__main__":
    launching.run(main)
