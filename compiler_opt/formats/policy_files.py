"""The files of an exported policy. docs/policy.md describes them."""

import dataclasses
import pathlib
import re

from compiler_opt.base import errors, files, hashing, older
from compiler_opt.formats import export_files, pretrained, tuning_files
from compiler_opt.runs import folders
from compiler_opt.schema import features, numberings

# Version 2 added range policies, and version 3 their `reads_context`.
FORMAT_VERSION = 3

# What a policy acts on.
EVICTIONS = "evictions"
RANGES = "ranges"

# In place of a path: any legal column.
RANDOM = "random"
# In place of the path of an encoder.
NO_ENCODER = "none"
UNTRAINED_ENCODER = "untrained"

ENCODER = "encoder"
# LLVM looks for inputs under the names that this signature gives them.
SIGNATURE = "action"
ENCODING = "encoding"
LOGITS = "logits"
# Of a range policy.
FEATURES = "features"
SHIFTS = "shifts"

# A TFLite file holds its inputs' names as plain text. In a policy that was trained with
# a kit, one of them says which encoder the kit had.
_ENCODER_INPUT = re.compile(rb"action_encod(?:ing|er)_([0-9a-f]{16}):0")
_OPCODE_INPUT = f"action_{features.OPCODE}:0".encode()
_REMEDY = "Restore the policy from a copy, or train it again"


@dataclasses.dataclass(frozen=True)
class SavedPolicy:
    """A policy's folder.

    Attributes:
        folder: Where it is.
        numbering: The compiler that it was trained for, as far as that is known.
        outputs: The name of each output's tensor, by its logging name.
        encoder: The one that it reads, if any.
        checksums: Of the files that its decisions depend on.
        callee_saved_costs: For a range policy, that of each of its proposals.
        reads_context: Whether a range policy's encoder is given the ranges' context.
        names_encoder: Whether its inputs have the encoder's identity in their names.
    """

    folder: pathlib.Path
    numbering: numberings.Numbering
    outputs: dict[str, str]
    encoder: export_files.Export | None
    checksums: dict[str, str]
    callee_saved_costs: tuple[int, ...] = ()
    reads_context: bool = False
    names_encoder: bool = False

    @property
    def acts_on(self) -> str:
        return RANGES if self.callee_saved_costs else EVICTIONS


def checksums(
    folder: pathlib.Path, encoder: pathlib.Path | None = None
) -> dict[str, str]:
    """Returns the SHA-256 of each file that a decision depends on."""
    paths = {n: folder / n for n in (export_files.MODEL, export_files.OUTPUT_SPEC)}
    for name in (export_files.COLUMNS_MODEL, export_files.METADATA):
        paths[f"{ENCODER}/{name}"] = (encoder or folder / ENCODER) / name
    return {
        name: hashing.of_file(path) for name, path in paths.items() if path.is_file()
    }


def named(text: str, encoder: str | None = None) -> SavedPolicy:
    """Finds what a user typed: a path, or the word for a bundled policy."""
    return find(files.local_path(pretrained.policy(text)), encoder)


def check_encoder(
    policy: object, identity: str | None, given: str | None
) -> export_files.Export | None:
    """Returns the `given` encoder, if it is the one that a policy was trained with."""
    export = None
    if given and given != NO_ENCODER:
        export = export_files.named(given)
        if pretrained.is_meant(given) and export.identity != identity:
            # The word stands for an encoder for each target.
            other = export_files.find(pretrained.AARCH64_ENCODER)
            export = other if other.identity == identity else export
    if (export and export.identity) == identity:
        return export
    if not identity:
        raise errors.UserError(
            f"{policy} reads no encoder, and --encoder is {given}. Leave --encoder out."
        )
    instead = f"{given} is the encoder {export.identity}" if export else "none is given"
    raise errors.UserError(
        f"{policy} was trained with the encoder {identity}, and {instead}. Give "
        "--encoder the one that it was trained with, such as the encoder/ of its kit."
    )


def _of_mlgo(
    folder: pathlib.Path, outputs: dict[str, str], given: str | None
) -> SavedPolicy:
    """Opens a policy that has no metadata, and joins it to its encoder."""
    model = (folder / export_files.MODEL).read_bytes()
    given = None if given == NO_ENCODER else given
    encoder = None
    if found := _ENCODER_INPUT.search(model):
        encoder = check_encoder(folder, found[1].decode(), given)
    elif _OPCODE_INPUT in model:
        # It was not trained with a kit, so only the user can say how to number opcodes.
        if not given:
            raise errors.UserError(
                f"{folder} has an encoder inside, which reads {features.OPCODE}. Give "
                "--encoder the export that it began from."
            )
        encoder = export_files.named(given)
    elif given:
        raise errors.UserError(
            f"{folder / export_files.MODEL} reads no encoder, or is damaged. Leave out "
            f"--encoder={given}."
        )
    return SavedPolicy(
        folder=folder,
        numbering=numberings.Numbering(),
        outputs=outputs,
        encoder=encoder,
        checksums=checksums(folder, encoder.folder if encoder else None),
        names_encoder=bool(encoder),
    )


def find(path: pathlib.Path, given_encoder: str | None = None) -> SavedPolicy:
    """Takes a policy, ours or ml-compiler-opt's, or a run of train_policy."""
    places = path, folders.PolicyFolder(path).saved_policy
    folder = next((f for f in places if (f / export_files.MODEL).is_file()), None)
    if not folder:
        raise errors.UserError(
            f"{path} is not a policy (it has no {export_files.MODEL}). Give "
            "--policy_path the saved_policy folder that train_policy leaves."
        )
    outputs, found = _outputs(folder), checksums(folder)
    if not (folder / export_files.METADATA).exists() and SHIFTS not in outputs:
        return _of_mlgo(folder, outputs, given_encoder)
    metadata = folder / export_files.METADATA
    with files.reading_json(metadata, FORMAT_VERSION, older.policy) as stored:
        if changed := sorted(stored["sha256"].items() ^ found.items()):
            raise errors.UserError(
                f"{folder / changed[0][0]} is damaged or missing: it does not match "
                f"{export_files.METADATA}. {_REMEDY}."
            )
        target, version = (str(stored[n] or "") for n in ("target", "llvm_version"))
        encoder = export_files.find(folder / ENCODER) if stored["encoder"] else None
        costs = stored["callee_saved_costs"] if SHIFTS in outputs else ()
        if SHIFTS in outputs and not tuning_files.are_callee_saved_costs(costs):
            raise ValueError(f"callee_saved_costs is {costs!r}")
        reads_context = bool(stored["reads_context"])
    if given_encoder:
        check_encoder(folder, encoder.identity if encoder else None, given_encoder)
    return SavedPolicy(
        folder=folder,
        numbering=numberings.Numbering(target, version),
        outputs=outputs,
        encoder=encoder,
        checksums=found,
        callee_saved_costs=tuple(costs),
        reads_context=reads_context,
    )


def _outputs(folder: pathlib.Path) -> dict[str, str]:
    path = folder / export_files.OUTPUT_SPEC
    try:
        outputs = {
            entry["logging_name"]: "{name}:{port}".format_map(entry["tensor_spec"])
            for entry in files.read_json(path, _REMEDY)
        }
    except (KeyError, TypeError) as error:
        raise errors.UserError(f"{path} is damaged. {_REMEDY}.") from error
    if features.ACTION not in outputs and SHIFTS not in outputs:
        raise errors.UserError(
            f"{folder} is not a policy: it has no output {features.ACTION}. If it is "
            "an encoder, make a policy of it with train_policy --encoder."
        )
    return outputs
