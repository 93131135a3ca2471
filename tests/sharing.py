"""Spares a test the work that it does not look at."""

import hashlib

from compiler_opt.base import files
from compiler_opt.export import exporter
from compiler_opt.formats import export_files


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
