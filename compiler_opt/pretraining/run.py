"""What a run fixes when it starts, saved so that its model can be built again."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import gin
import keras

from compiler_opt import __version__
from compiler_opt.base import errors, files, older
from compiler_opt.data import baselines as baselines_lib
from compiler_opt.data import batching, masking, normalization, vocabulary_builder
from compiler_opt.data import sample as sample_lib
from compiler_opt.data import settings as data_settings
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.formats import export_files, provenance
from compiler_opt.model import heads, pooled_encoder, pretraining
from compiler_opt.model import objective as objective_lib
from compiler_opt.runs import config, folders
from compiler_opt.schema import labels as labels_lib
from compiler_opt.training import settings as training_settings

_DECLARE_SETTINGS = masking, pooled_encoder, training_settings, vocabulary_builder


@dataclasses.dataclass(frozen=True)
class Run:
    """A run's fixed parts. The traces had nothing for its `idle_heads`."""

    folder: folders.RunFolder
    data: data_settings.DataSettings
    vocabulary: vocabulary_lib.Vocabulary
    normalizer: normalization.Normalizer
    baselines: baselines_lib.Baselines
    sample: sample_lib.Sample
    objective: objective_lib.Objective
    idle_heads: tuple[str, ...]
    trained_on: provenance.Provenance

    @property
    def labels(self) -> tuple[labels_lib.Label, ...]:
        return tuple(head.label for head in self.objective.labelled.values())

    @property
    def plain_batcher(self) -> batching.Batcher:
        """Packs examples without masking them."""
        return batching.Batcher(self.vocabulary, self.normalizer, masking.NONE)

    def new_model(self, precision: str = "float32") -> pretraining.PretrainingModel:
        """Builds the model that gin describes at present."""
        before = keras.config.dtype_policy()
        keras.config.set_dtype_policy(precision)
        try:
            return pretraining.PretrainingModel(
                self.vocabulary, self.normalizer, self.baselines, self.objective
            )
        finally:
            keras.config.set_dtype_policy(before)


@dataclasses.dataclass(frozen=True)
class Description:
    """What tells one run from another.

    Attributes:
        split: The decisions of training and of validation: a count and hashes of each.
        settings: Those of the latest invocation.
        inherited: What the weights of its warm start had been trained on.
    """

    split: Mapping[str, Any]
    settings: config.Settings
    inherited: provenance.Provenance


def parse_config(
    gin_files: Sequence[str],
    bindings: Sequence[str] = (),
    inherited: str = "",
    resumes: bool = False,
) -> None:
    """Replaces gin's settings. This module has imported all that declare some."""
    scopes = [f"{head}/ColumnHead" for head in heads.BUILT_IN if head != "mlm"]
    config.parse(gin_files, bindings, scopes, inherited, resumes)


def save_data(run: Run) -> None:
    vocabulary_lib.save(run.vocabulary, run.folder.vocabulary)
    sample_lib.save(run.sample, run.folder.sample)


def save_description(run: Run, description: Description) -> None:
    """Makes the folder a run. Call it when everything that gin sets has been made."""
    files.write_text(run.folder.config, gin.operative_config_str())
    provenance.write(run.folder.root, run.trained_on)
    files.write_json(
        run.folder.description,
        {
            "format_version": folders.FORMAT_VERSION,
            "release": __version__,
            **vars(description),
            "inherited": description.inherited.to_json(),
            "baselines": dataclasses.asdict(run.baselines),
            "idle_heads": run.idle_heads,
            "labels": [*map(dataclasses.asdict, run.labels)],
        },
    )


def _reading(
    folder: folders.RunFolder,
) -> contextlib.AbstractContextManager[Mapping[str, Any]]:
    return files.reading_json(folder.description, folders.FORMAT_VERSION, older.run)


def load_description(folder: folders.RunFolder) -> Description:
    with _reading(folder) as stored:
        inherited = provenance.Provenance.from_json(stored["inherited"])
        return Description(dict(stored["split"]), dict(stored["settings"]), inherited)


def load_baselines(folder: folders.RunFolder) -> baselines_lib.Baselines:
    with _reading(folder) as stored:
        return baselines_lib.Baselines(**stored["baselines"])


def load(folder: folders.RunFolder) -> Run:
    """Opens a run, and replaces gin's settings with its own."""
    if not folder.holds_run():
        if (folder.root / export_files.COLUMNS_MODEL).exists():
            raise errors.UserError(
                f"{folder.root} is an exported encoder, which has no heads to measure. "
                "Give the --root_dir of a run; --warm_start makes one from an export."
            )
        raise errors.UserError(
            f"{folder.root} holds no run (it has no {folder.description.name}). Give "
            "the --root_dir that train_semisupervised was given."
        )
    baselines = load_baselines(folder)
    with _reading(folder) as stored:
        labels, idle = (
            labels_lib.from_json(stored["labels"]),
            tuple(stored["idle_heads"]),
        )
    parse_config([], [], config.saved_in(folder))
    vocabulary = vocabulary_lib.load(folder.vocabulary)
    return Run(
        folder=folder,
        data=data_settings.DataSettings(),
        vocabulary=vocabulary,
        normalizer=normalization.Normalizer(vocabulary),
        baselines=baselines,
        sample=sample_lib.load(folder.sample, vocabulary.schema),
        objective=objective_lib.configured(labels).without(idle),
        idle_heads=idle,
        trained_on=provenance.read(folder.root, labels),
    )
