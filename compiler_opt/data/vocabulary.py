"""What a run learns from its training split before it trains, and its files.

A vocabulary folder holds `<feature>.buckets`, one quantile a line as in
ml-compiler-opt, and `vocabulary.json` with the features and the opcodes.
"""

import dataclasses
import json
import pathlib
import urllib.parse
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from compiler_opt.base import errors, files, urls
from compiler_opt.schema import features, opcodes

FORMAT_VERSION = 1
DESCRIPTION = "vocabulary.json"


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Everything that turns a trace's numbers into a model's inputs and targets.

    Attributes:
        schema: The features.
        opcodes: The tokens, and the run's opcode numbering.
        quantiles: Of each feature in the schema, float32, ascending.
        flags: The per-instruction features that held only 0 and 1.
        first_opcodes: After warm starts, how many opcodes the first run had; else 0.
            Masking draws from those, so all the runs are evaluated on the same masks.
    """

    schema: features.Schema
    opcodes: opcodes.OpcodeVocabulary
    quantiles: Mapping[str, np.ndarray]
    flags: frozenset[str]
    first_opcodes: int = 0

    @property
    def operand_flags(self) -> list[str]:
        return [name for name in features.OPERAND_FLAGS if name in self.flags]

    def parts(self) -> dict[str, object]:
        """Returns all that it holds, under names for people, to compare or to hash."""
        schema, numbering = self.schema, self.opcodes.numbering
        return {
            "columns": (schema.columns, schema.max_instructions),
            "features": (schema.state, dict(schema.instruction), sorted(self.flags)),
            "opcodes": self.opcodes.names,
            "first opcodes": self.first_opcodes or len(self.opcodes.names),
            "opcode numbers": (numbering.compiler, sorted(numbering.names.items())),
            "quantiles": {
                n: self.quantiles[n].tolist() for n in sorted(self.quantiles)
            },
        }


def buckets_path(folder: urls.Path, feature: str) -> urls.Path:
    # A feature's name comes from a trace, and must not lead out of the folder.
    return folder / f"{urllib.parse.quote(feature, safe='')}.buckets"


def file_names(vocabulary: Vocabulary) -> list[str]:
    here = pathlib.Path()
    return [
        DESCRIPTION,
        *(buckets_path(here, name).name for name in vocabulary.quantiles),
    ]


def read_buckets(path: urls.Path) -> np.ndarray:
    """Returns the finite quantiles in a .buckets file, ascending."""
    values = []
    for number, line in enumerate(files.read_text(path).split("\n"), start=1):
        try:
            values += [float(line)] if line.strip() else []
        except ValueError:
            raise errors.UserError(
                f"{path}, line {number}: {line[:40]!r} is not a number. A .buckets "
                "file holds one quantile a line, such as 0.25."
            ) from None
    with np.errstate(over="ignore"):
        quantiles = np.array(values, np.float32)
    return np.sort(quantiles[np.isfinite(quantiles)])


def _describe(vocabulary: Vocabulary) -> dict[str, Any]:
    numbering = vocabulary.opcodes.numbering
    described = {
        "format_version": FORMAT_VERSION,
        "columns": vocabulary.schema.columns,
        "max_instructions": vocabulary.schema.max_instructions,
        "state_features": vocabulary.schema.state,
        "instruction_features": [
            {"name": name, "type": dtype, "flag": name in vocabulary.flags}
            for name, dtype in vocabulary.schema.instruction.items()
        ],
        "opcodes": vocabulary.opcodes.names,
        "target": numbering.target,
        "llvm_version": numbering.llvm_version,
        "opcode_names": dict(sorted(numbering.names.items())),
    }
    if vocabulary.first_opcodes:
        described["first_opcodes"] = vocabulary.first_opcodes
    return described


def _described(
    stored: Mapping[str, Any], quantiles_of: Callable[[str], np.ndarray]
) -> Vocabulary:
    instruction = stored["instruction_features"]
    schema = features.Schema(
        columns=int(stored["columns"]),
        max_instructions=int(stored["max_instructions"]),
        state=tuple(stored["state_features"]),
        instruction={feature["name"]: feature["type"] for feature in instruction},
    )
    numbering = opcodes.Numbering(
        target=stored["target"],
        llvm_version=stored["llvm_version"],
        names={int(n): name for n, name in stored["opcode_names"].items()},
    )
    return Vocabulary(
        schema=schema,
        opcodes=opcodes.OpcodeVocabulary(stored["opcodes"], numbering),
        quantiles={n: quantiles_of(n) for n in (*schema.state, *schema.instruction)},
        flags=frozenset(f["name"] for f in instruction if f["flag"]),
        first_opcodes=int(stored.get("first_opcodes", 0)),
    )


def save(vocabulary: Vocabulary, folder: urls.Path) -> None:
    for name, quantiles in vocabulary.quantiles.items():
        lines = "".join(f"{value!s}\n" for value in quantiles)
        files.write_text(buckets_path(folder, name), lines)
    files.write_json(folder / DESCRIPTION, _describe(vocabulary))


def load(folder: urls.Path) -> Vocabulary:
    def quantiles_of(name: str) -> np.ndarray:
        if not (quantiles := read_buckets(path := buckets_path(folder, name))).size:
            raise errors.UserError(
                f"{path} holds no quantile. Restore it from a copy, or make it again."
            )
        return quantiles

    with files.reading_json(folder / DESCRIPTION, FORMAT_VERSION) as stored:
        return _described(stored, quantiles_of)


def to_text(vocabulary: Vocabulary) -> str:
    """Returns all of it as JSON, for an export or for another worker."""
    quantiles = {name: values.tolist() for name, values in vocabulary.quantiles.items()}
    return json.dumps(_describe(vocabulary) | {"quantiles": quantiles})


def from_text(text: str) -> Vocabulary:
    stored = json.loads(text)
    return _described(stored, lambda n: np.array(stored["quantiles"][n], np.float32))
