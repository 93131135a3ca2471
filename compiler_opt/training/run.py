"""What a run fixes when it starts, saved so that its model can be built again."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import gin
import keras

from compiler_opt import __version__
from compiler_opt.base import errors, files
from compiler_opt.data import baselines as baselines_lib
from compiler_opt.data import normalization
from compiler_opt.data import sample as sample_lib
from compiler_opt.data import settings as data_settings
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.model import losses, pretraining
from compiler_opt.runs import folders
from compiler_opt.training import configuration


@dataclasses.dataclass(frozen=True)
class Run:
    folder: folders.RunFolder
    data: data_settings.DataSettings
    vocabulary: vocabulary_lib.Vocabulary
    normalizer: normalization.Normalizer
    baselines: baselines_lib.Baselines
    objective: losses.Objective
    sample: sample_lib.Sample

    def new_model(self, precision: str = "float32") -> pretraining.PretrainingModel:
        """Builds the model that gin describes at present."""
        before = keras.config.dtype_policy()
        keras.config.set_dtype_policy(precision)
        try:
            return pretraining.PretrainingModel(
                self.vocabulary, self.normalizer, self.objective.weights.heads
            )
        finally:
            keras.config.set_dtype_policy(before)


@dataclasses.dataclass(frozen=True)
class Description:
    """What tells one run from another.

    Attributes:
        split: The decisions of training and of validation: a count and hashes of each.
        settings: Those of the latest invocation.
        recipes: The release whose bundled gin files it reads.
    """

    split: Mapping[str, Any]
    settings: configuration.Settings
    recipes: str


def save_data(run: Run) -> None:
    vocabulary_lib.save(run.vocabulary, run.folder.vocabulary)
    sample_lib.save(run.sample, run.folder.sample)


def save_description(run: Run, description: Description) -> None:
    """Makes the folder a run. Call it when everything that gin sets has been made."""
    files.write_text(run.folder.config, gin.operative_config_str())
    files.write_json(
        run.folder.description,
        {
            "format_version": folders.FORMAT_VERSION,
            "release": __version__,
            **dataclasses.asdict(description),
            "baselines": dataclasses.asdict(run.baselines),
        },
    )


def load_description(folder: folders.RunFolder) -> Description:
    with files.reading_json(folder.description, folders.FORMAT_VERSION) as stored:
        # Release 0.1 had no streaks.
        settings = {"data.streak": 1, **stored["settings"]}
        return Description(dict(stored["split"]), settings, folder.recipes())


def load(folder: folders.RunFolder) -> Run:
    """Opens a run, and replaces gin's settings with its own."""
    if not folder.holds_run():
        raise errors.UserError(
            f"{folder.root} holds no run (it has no {folder.description.name}). Give "
            "the --root_dir that train_semisupervised was given."
        )
    with files.reading_json(folder.description, folders.FORMAT_VERSION) as stored:
        baselines = baselines_lib.Baselines(**stored["baselines"])
    configuration.parse([str(folder.config)])
    vocabulary = vocabulary_lib.load(folder.vocabulary)
    return Run(
        folder=folder,
        data=data_settings.DataSettings(),
        vocabulary=vocabulary,
        normalizer=normalization.Normalizer(vocabulary),
        baselines=baselines,
        objective=losses.Objective(
            losses.LossWeights(), losses.LossChoice(), baselines
        ),
        sample=sample_lib.load(folder.sample, vocabulary.schema),
    )
