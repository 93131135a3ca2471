"""The encoder and the policy that come with the package. docs/model_card.md."""

import os
import pathlib

WORD = "pretrained"

_FOLDER = pathlib.Path(__file__).resolve().parent.parent / "pretrained"
# Only what it takes to evaluate the run, export it again or start from it.
RUN = _FOLDER / "run"
POLICY = _FOLDER / "policy"
ENCODER = POLICY / "encoder"


def instead_of(text: str, bundled: pathlib.Path) -> str:
    """Returns `bundled` for the word, unless the user has a folder of that name."""
    return str(bundled) if text == WORD and not os.path.exists(text) else text
