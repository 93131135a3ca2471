"""Spares a test the work that it does not look at. docs/testing.md says when."""

import functools
import hashlib

import tensorflow as tf

from compiler_opt.base import files
from compiler_opt.data import pipeline
from compiler_opt.export import exporter
from compiler_opt.formats import export_files

# With more decisions, a pass is too large to keep.
_MOST_KEPT = 1000
_pipelines, _graphs = {}, {}
REAL_PIPELINE = pipeline.Pipeline


class _Calls:
    """Stands in for `groups.map(function)`, which sets its graph up for each pass."""

    def __init__(self, function, groups):
        self._function = function.get_concrete_function(*groups.element_spec)
        self._groups = groups
        self.element_spec = tf.nest.map_structure(
            lambda output: tf.TensorSpec(output.shape, output.dtype),
            self._function.structured_outputs,
        )

    def __iter__(self):
        return (self._function(*group) for group in self._groups)


class _Calling(pipeline.Pipeline):
    def _dataset(self, paths, seeds, start):
        return _Calls(self._make_input, self._passes(paths, seeds, start))


class _Remembering(_Calling):
    @functools.cache  # noqa: B019
    def _kept(self, seeds, start):
        return list(super().inputs(seeds, start))

    def inputs(self, seeds, start=0):
        if self.decisions > _MOST_KEPT:
            return super().inputs(seeds, start)
        return iter(self._kept(tuple(seeds), start))


def _describe(batcher):
    normalizer = batcher.normalizer
    labels = normalizer.state.labels, normalizer.instructions.labels
    parts = batcher.vocabulary.parts()
    return vars(batcher) | {"vocabulary": parts, "normalizer": labels}


def _with_shared_graph(made):
    """Pipelines that differ only in what they read make a batch in the same way."""
    stored = vars(made._format) | {"vocabulary": None}
    key = repr((_describe(made._batcher), stored, made._place))
    made._make_input = _graphs.setdefault(key, made._make_input)
    return made


def shared_pipeline(entries, batcher, batch_size, settings, shuffle, **options):
    """Is `Pipeline`, but equal arguments get one object, which keeps its passes."""
    arguments = entries, batcher, batch_size, settings, shuffle
    if options.get("cache_dir"):
        return _with_shared_graph(_Calling(*arguments, **options))
    key = repr(
        (
            [(entry.place, entry.digest) for entry in entries],
            _describe(batcher),
            min(batch_size, sum(entry.decisions for entry in entries)),
            (vars(settings) | {"validation_fraction": 0}, shuffle, options),
        )
    )
    if key not in _pipelines:
        _pipelines[key] = _with_shared_graph(_Remembering(*arguments, **options))
    return _pipelines[key]


class SketchingExporter(exporter.Exporter):
    """Writes the real metadata, and a hash of the weights in place of the models."""

    def __init__(self, encoder, vocabulary, normalizer, sample, heads=None, *_):
        self._encoder, self._vocabulary, self._heads = encoder, vocabulary, heads or {}

    def export(self, destinations, epoch, step):
        weights = self._encoder.get_weights()
        digest = hashlib.sha256(b"".join(w.tobytes() for w in weights)).digest()
        with files.scratch() as folder:
            (folder / export_files.MODEL).write_bytes(digest)
            metadata = self._metadata | {"epoch": epoch, "step": step}
            files.write_json(folder / export_files.METADATA, metadata)
            for destination in destinations:
                files.copy_folder(folder, destination)
