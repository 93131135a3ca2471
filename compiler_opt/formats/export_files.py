"""The files of an exported encoder. docs/exports.md describes them."""

import dataclasses
import functools
import hashlib
import os
import pathlib

from compiler_opt.base import errors, files, older, urls
from compiler_opt.formats import pretrained, provenance
from compiler_opt.runs import folders
from compiler_opt.schema import labels as labels_lib
from compiler_opt.schema import numberings

FORMAT_VERSION = 1

MODEL = "model.tflite"
COLUMNS_MODEL = "columns.tflite"
LABELS_MODEL = "labels.tflite"
ONNX_MODEL = "columns.onnx"
ORIGIN = "origin.npz"
OUTPUT_SPEC = "output_spec.json"
METADATA = "metadata.json"
# All that an export's folder may hold.
PARTS = (
    *(MODEL, COLUMNS_MODEL, OUTPUT_SPEC, METADATA),
    *(LABELS_MODEL, ONNX_MODEL, ORIGIN, provenance.FILE_NAME),
    *("saved_model.pb", "fingerprint.pb", "variables", "assets"),
)

OUTPUT = "encoding"


@dataclasses.dataclass(frozen=True)
class Export:
    """An exported encoder, as its metadata describes it.

    Attributes:
        folder: Where it is.
        numbering: The opcodes that it knows, under the numbers that it expects.
        opcode_names: Its vocabulary, in token order.
        inputs: Each input's type, the opcode's first.
        labels: Those that LABELS_MODEL predicts, if it was trained with --labels.
        function_weights: A function's encoding is these times its ranges' mean.
        sketch_directions: Those that whiten the sketch that follows, if one does.
    """

    folder: pathlib.Path
    numbering: numberings.Numbering
    opcode_names: tuple[str, ...]
    inputs: dict[str, str]
    columns: int
    max_instructions: int
    encoding_size: int
    is_quantized: bool
    labels: tuple[labels_lib.Label, ...] = ()
    function_weights: tuple[float, ...] = (1.0,)
    sketch_directions: tuple[tuple[float, ...], ...] = ()

    @functools.cached_property
    def identity(self) -> str:
        """Tells encoders apart. Policies hold it, so how it is made cannot change."""
        content = (self.folder / COLUMNS_MODEL).read_bytes()
        return hashlib.sha256(content).hexdigest()[:16]

    @functools.cached_property
    def trained_on(self) -> provenance.Provenance:
        return provenance.read(self.folder, self.labels)

    @functools.cached_property
    def opcode_numbers(self) -> dict[str, int]:
        return {name: number for number, name in self.numbering.names.items()}


def owns(path: pathlib.Path) -> bool:
    """Tells whether the path is a part of an export, or of a policy and its encoder."""
    marks = (path.parent / name for name in (MODEL, OUTPUT_SPEC))
    return path.name in (*PARTS, "encoder") and all(map(os.path.isfile, marks))


def check_replaceable(folder: pathlib.Path) -> None:
    """Fails unless the folder is new, empty, or an export that is no part of a run."""
    files.check_writable(folder)
    kinds = folders.RunFolder, folders.PolicyFolder
    for part in (folder, *folder.parents):
        if owns(part) or any(kind(part.parent).owns(part) for kind in kinds):
            raise errors.UserError(
                f"{folder} belongs to {part.parent}, and is never replaced. Name a new "
                "folder."
            )
    held = {path.name for path in urls.children(folder)}
    if folder.is_file() or (held and (held - set(PARTS) or COLUMNS_MODEL not in held)):
        raise errors.UserError(
            f"{folder} is neither empty nor an exported encoder. Name a new folder."
        )


def replace(made: pathlib.Path, folder: pathlib.Path) -> None:
    """Copies an export into a folder, where no part of an earlier one then stays."""
    for name in (LABELS_MODEL, ONNX_MODEL, ORIGIN, provenance.FILE_NAME):
        if not (made / name).exists():
            (folder / name).unlink(missing_ok=True)
    files.copy_into(made, folder)


def named(text: str, target: pretrained.Target = str) -> Export:
    """Finds what a user typed: a path, or the word for a bundled encoder."""
    return find(files.local_path(pretrained.encoder(text, target)))


def find(path: pathlib.Path) -> Export:
    """Takes an export, or a pretraining run for its best one."""
    best = pathlib.Path(str(folders.RunFolder(path).best_export))
    folder = next((f for f in (path, best) if (f / COLUMNS_MODEL).is_file()), None)
    if not folder:
        raise errors.UserError(
            f"{path} is not an exported encoder (it has no {COLUMNS_MODEL}). Give the "
            "--root_dir of train_semisupervised, or a folder in its encoder/."
        )
    return described(folder)


def described(folder: pathlib.Path) -> Export:
    """Reads the metadata in an export's folder."""
    with files.reading_json(folder / METADATA, FORMAT_VERSION, older.export) as stored:
        numbers = stored["opcode_numbers"] | stored["spelled_opcode_numbers"]
        return Export(
            folder,
            numberings.Numbering(
                stored["target"] or "",
                stored["llvm_version"] or "",
                {int(n): name for name, n in numbers.items()},
            ),
            tuple(stored["opcode_names"]),
            dict(stored["inputs"]),
            int(stored["columns"]),
            int(stored["max_instructions"]),
            int(stored["encoding_size"]),
            "quantized" in stored,
            labels_lib.from_json(stored["labels"]),
            tuple(map(float, stored["function_weights"])),
            tuple(tuple(map(float, row)) for row in stored["sketch_directions"]),
        )
