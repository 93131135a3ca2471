"""Lays opcode embeddings out in a plane, and finds their neighbours."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

# Rare opcodes have hardly moved from their random start.
_MOST = 150
_NEIGHBOURS = 4

# By x86's names; the first that matches counts.
_KINDS = {
    "vector": r"V?P(?!USH|OP|HI)|.*P[SD][YZ]?\d*[rm]|V?MOVDQ|V?MOV[AU]P|"
    r"V_SET|AVX|VBROAD",
    "scalar float": r"V?CVT|.*S[SD]Z?[rm]|FsFLD",
    "copy": r"COPY|SUBREG|INSERT_SUBREG|IMPLICIT_DEF",
    "move, load, store": r"MOV",
    "compare, select": r"CMP|TEST|CMOV|SET|BT|JMP|CALL|TCRETURN",
    "integer arithmetic": r"AD[DC]|S[UB]B|I?MUL|I?DIV|LEA|INC|DEC|NEG|NOT|AND|X?OR|"
    r"S[HA][LR]|RO[LR]|BS[WRF]|[LT]ZCNT",
}
OTHER = "other"
KINDS = (*_KINDS, OTHER)


def kind(name: str) -> str:
    return next((k for k, pattern in _KINDS.items() if re.match(pattern, name)), OTHER)


@dataclasses.dataclass(frozen=True)
class Map:
    """The commonest opcodes, on their embeddings' first two principal components.

    Attributes:
        names: Commonest first.
        points: [names, 2].
        explained: The share of the variance that the plane holds.
        neighbours: Each one's nearest by cosine, in all the dimensions.
    """

    names: Sequence[str]
    points: np.ndarray
    explained: float
    neighbours: list[list[str]]


def of(names: Sequence[str], embeddings: np.ndarray) -> Map | None:
    names, vectors = names[:_MOST], embeddings[:_MOST].astype(np.float64)
    if min(vectors.shape) < 3:
        return None
    vectors -= vectors.mean(axis=0)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    left, sizes, _ = np.linalg.svd(vectors, full_matrices=False)
    similarity = vectors @ vectors.T
    np.fill_diagonal(similarity, -np.inf)
    nearest = np.argsort(-similarity, axis=1)[:, : min(_NEIGHBOURS, len(names) - 1)]
    return Map(
        names,
        left[:, :2] * sizes[:2],
        float((sizes[:2] ** 2).sum() / max((sizes**2).sum(), 1e-12)),
        [[names[i] for i in row] for row in nearest],
    )
