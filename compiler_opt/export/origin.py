"""Makes an export's Keras encoder again from its origin.npz, to train or export."""

from collections.abc import Callable
from typing import NamedTuple

import gin
import keras
import numpy as np

from compiler_opt.base import archives, errors, files
from compiler_opt.data import normalization
from compiler_opt.data import sample as sample_lib
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.export import converting
from compiler_opt.formats import export_files, origin_files, provenance
from compiler_opt.model import label_heads, pretraining
from compiler_opt.runs import config

# The encoder needs none of these, and a resumed run may change them.
_OF_TRAINING = ("train.", "vocabulary.", "plateau.", "improvement.", "model.heads")


class Rebuilt(NamedTuple):
    encoder: keras.layers.Layer
    vocabulary: vocabulary_lib.Vocabulary
    normalizer: normalization.Normalizer
    sample: sample_lib.Sample
    heads: dict[str, label_heads.LabelHead]
    step: int
    epoch: int
    trained_on: provenance.Provenance


def encode(vocabulary: vocabulary_lib.Vocabulary) -> bytes:
    """Takes the config from gin's present settings."""
    text = config.without(
        gin.operative_config_str(), lambda name: name.startswith(("#", *_OF_TRAINING))
    )
    texts = {
        "vocabulary": vocabulary_lib.to_text(vocabulary),
        "config": "\n".join(filter(None, text.splitlines())),
    }
    arrays = {name: np.frombuffer(v.encode(), np.uint8) for name, v in texts.items()}
    return archives.encode(
        {"format_version": origin_files.FORMAT_VERSION, **arrays}, compress=True
    )


def rebuild(export: export_files.Export, parse: Callable[[str], None]) -> Rebuilt:
    """`parse` replaces gin's settings with those in a text."""
    if not (path := export.folder / export_files.ORIGIN).exists():
        raise errors.UserError(
            f"{export.folder} has no {path.name}, which exports up to release 0.3 "
            "lack. Give the folder of the run that it came from."
        )
    with archives.reading(
        path, origin_files.FORMAT_VERSION, "Restore it from a copy"
    ) as arrays:
        vocabulary = vocabulary_lib.from_text(arrays["vocabulary"].tobytes().decode())
        text = arrays["config"].tobytes().decode()
    parse(text)
    normalizer = normalization.Normalizer(vocabulary)
    encoder = pretraining.new_encoder(vocabulary, normalizer)
    heads = {x.head: label_heads.LabelHead(x, i) for i, x in enumerate(export.labels)}
    for head in heads.values():
        head.layer = head.new_layer(export.encoding_size)
    loaded = converting.saved_model_of(export.folder)
    weights = [*encoder.weights, *(w for h in heads.values() for w in h.layer.weights)]
    stored = [*loaded.weights, *(loaded.heads if heads else ())]
    if [tuple(w.shape) for w in weights] != [tuple(w.shape) for w in stored]:
        raise errors.UserError(
            f"{path} is of another encoder than the files beside it. Restore "
            f"{export.folder} from a copy."
        )
    for weight, value in zip(weights, stored, strict=True):
        weight.assign(value)
    metadata = export.folder / export_files.METADATA
    with files.reading_json(metadata, export_files.FORMAT_VERSION) as described:
        step, epoch = int(described["step"]), int(described["epoch"])
    sample = sample_lib.made_up(vocabulary)
    return Rebuilt(
        encoder, vocabulary, normalizer, sample, heads, step, epoch, export.trained_on
    )
