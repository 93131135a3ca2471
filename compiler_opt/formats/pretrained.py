"""The encoders and policies that come with the package. docs/model_card.md."""

import os
import pathlib
from collections.abc import Callable

from compiler_opt.schema import numberings

WORD = "pretrained"
AARCH64_WORD = "pretrained-aarch64"
GENERAL_WORD = "pretrained-general"
STOCK_WORD = "pretrained-stock"

_FOLDER = pathlib.Path(__file__).resolve().parent.parent / "pretrained"
# Only what it takes to evaluate the run, export it again or start from it.
RUN = _FOLDER / "run"
POLICY = _FOLDER / "policy"
ENCODER = POLICY / "encoder"
AARCH64_RUN = _FOLDER / "aarch64" / "run"
AARCH64_ENCODER = _FOLDER / "aarch64" / "encoder"
GENERAL_RUN = _FOLDER / "general" / "run"
GENERAL_ENCODER = _FOLDER / "general" / "encoder"
STOCK_POLICY = _FOLDER / "stock_policy"

# Returns a triple. It may be slow, so it is called only for the bare word.
Target = Callable[[], str]


def is_meant(text: str, word: str = WORD) -> bool:
    """A user's own folder of that name comes first."""
    return text == word and not os.path.exists(text)


def policy(text: str) -> str:
    """Returns the path that a word stands for, and any other text as it is."""
    if is_meant(text, STOCK_WORD):
        return str(STOCK_POLICY)
    return str(POLICY) if is_meant(text) else text


def run(text: str, target: Target = str) -> str:
    return _by_target(text, target, RUN, AARCH64_RUN, GENERAL_RUN)


def encoder(text: str, target: Target = str) -> str:
    return _by_target(text, target, ENCODER, AARCH64_ENCODER, GENERAL_ENCODER)


def for_questions(target: Target) -> str:
    """Returns the word for the encoder that `embed` and `probe` take by default."""
    return AARCH64_WORD if _is_aarch64(target) else GENERAL_WORD


def _is_aarch64(target: Target) -> bool:
    return numberings.architecture(target()) == "aarch64"


def _by_target(
    text: str,
    target: Target,
    x86: pathlib.Path,
    aarch64: pathlib.Path,
    general: pathlib.Path,
) -> str:
    if is_meant(text):
        return str(aarch64 if _is_aarch64(target) else x86)
    if is_meant(text, GENERAL_WORD):
        return str(general)
    return str(aarch64) if is_meant(text, AARCH64_WORD) else text
