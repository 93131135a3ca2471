"""Puts the runs that `make pretrained` leaves into the package.

python -m scripts.bundle_pretrained runs
"""

import pathlib
import shutil

from absl import flags

from compiler_opt.base import errors, files
from compiler_opt.formats import export_files, policy_files, pretrained, provenance
from compiler_opt.runs import folders
from scripts import launching

_ONLY_GENERAL = flags.DEFINE_boolean(
    "only_general", False, "Leave the others as they are."
)


def _copy_run(root: pathlib.Path, destination: pathlib.Path) -> None:
    run = folders.RunFolder(root)
    kept = [run.description, run.config, run.metrics, run.findings]
    kept += [run.sample, run.best_checkpoint]
    with files.replacing(destination) as new:
        shutil.copytree(str(run.vocabulary), new / run.vocabulary.name)
        for path in kept:
            name = pathlib.Path(str(path)).relative_to(root)
            files.write_bytes(new / name, path.read_bytes())
        provenance.write(new, _by_project(root))


def _by_project(folder: pathlib.Path) -> provenance.Provenance:
    """Returns what was trained on, without the list of its many functions."""
    record = provenance.read(folder, ())
    return provenance.Provenance(record.projects, whole_projects=record.projects)


def main(arguments: list[str]) -> None:
    if len(arguments) != 2:
        raise errors.UserError("name the folder of the runs of make pretrained.")
    runs = pathlib.Path(arguments[1])
    general = export_files.find(runs / "general")
    _copy_run(runs / "general", pretrained.GENERAL_RUN)
    files.copy_folder(general.folder, pretrained.GENERAL_ENCODER)
    provenance.write(pretrained.GENERAL_ENCODER, _by_project(general.folder))
    if not _ONLY_GENERAL.value:
        _bundle_the_others(runs)


def _bundle_the_others(runs: pathlib.Path) -> None:
    x86, aarch64 = (export_files.find(runs / name) for name in ("encoder", "aarch64"))
    policy, stock = (policy_files.find(runs / name) for name in ("policy", "stock"))
    ours, theirs = (
        export and (export.folder / export_files.COLUMNS_MODEL).read_bytes()
        for export in (x86, policy.encoder)
    )
    if ours != theirs:
        raise errors.UserError(
            f"{policy.folder} does not read {x86.folder}. Train it with that as its "
            "--encoder, and without fine-tuning."
        )
    _copy_run(runs / "encoder", pretrained.RUN)
    _copy_run(runs / "aarch64", pretrained.AARCH64_RUN)
    files.copy_folder(aarch64.folder, pretrained.AARCH64_ENCODER)
    files.copy_folder(policy.folder, pretrained.POLICY)
    files.copy_folder(stock.folder, pretrained.STOCK_POLICY)
    for copied in (pretrained.ENCODER, pretrained.AARCH64_ENCODER):
        provenance.write(copied, _by_project(copied))


if __name__ == "__main__":
    launching.run(main)
