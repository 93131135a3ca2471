"""Opens the encoder of a run or of an export, which replaces gin's settings."""

import pathlib

from compiler_opt.export import origin
from compiler_opt.formats import export_files
from compiler_opt.pretraining import run as run_lib
from compiler_opt.pretraining import warm_start
from compiler_opt.runs import folders
from compiler_opt.training import checkpoints


def encoder_in(folder: folders.RunFolder, checkpoint: str) -> origin.Rebuilt:
    """Returns the Keras encoder, with the heads of any labels."""
    if export := _export_in(folder):
        return origin.rebuild(export, lambda text: run_lib.parse_config([], [], text))
    run = run_lib.load(folder)
    model = run.new_model()
    moment = checkpoints.restore(checkpoints.find(folder, checkpoint), model)
    return origin.Rebuilt(
        encoder=model.encoder,
        vocabulary=run.vocabulary,
        normalizer=run.normalizer,
        sample=run.sample,
        heads=model.objective.labelled,
        step=moment.step,
        epoch=moment.epoch,
        trained_on=run.trained_on,
    )


def donor(folder: folders.RunFolder) -> warm_start.Donor:
    """Returns the weights for a warm start."""
    if not _export_in(folder):
        return warm_start.Donor.load(folder)
    found = encoder_in(folder, "best")
    return warm_start.Donor.of_encoder(
        folder.root, found.encoder, found.vocabulary, found.normalizer, found.trained_on
    )


def _export_in(folder: folders.RunFolder) -> export_files.Export | None:
    root = folder.root
    if isinstance(root, pathlib.Path) and (root / export_files.COLUMNS_MODEL).is_file():
        return None if folder.holds_run() else export_files.find(root)
    return None
