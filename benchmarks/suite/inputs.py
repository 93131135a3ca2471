"""Makes each kind of input twice: one to profile on, and another to measure on."""

import io
import pathlib
import wave
from collections.abc import Callable

from PIL import Image

from compiler_opt.base import files

PURPOSES = ("profile", "measure")

_OWN = pathlib.Path(__file__).with_name("inputs")
_TEXT_BYTES = 10**6
# The package, and the file in it, for each purpose.
_SOURCES = {
    "text": ("duktape/duktape.c", "quickjs/quickjs.c"),
    "markdown": ("libdeflate/NEWS.md", "minimap2/README.md"),
    "photo": ("photos/astronaut.png", "photos/coffee.png"),
    "speech": (
        "speech/cards/005.wav",
        "speech/librivox/sense_and_sensibility_01_austen_64kb-0880.wav",
    ),
}
_SCRIPTS = {"lua": "lua", "javascript": "js"}


def make(
    kind: str, purpose: str, folder: pathlib.Path, fetch: Callable[[str], pathlib.Path]
) -> pathlib.Path:
    """`fetch` returns the folder of a package, by its name."""
    if kind in _SCRIPTS:
        return _OWN.absolute() / f"{purpose}.{_SCRIPTS[kind]}"
    package, _, name = _SOURCES[kind][PURPOSES.index(purpose)].partition("/")
    source = fetch(package) / name
    if kind == "photo":
        Image.open(source).convert("RGB").save(converted := io.BytesIO(), "PPM")
        content = converted.getvalue()
    elif kind == "speech":
        with wave.open(str(source)) as sound:
            content = sound.readframes(sound.getnframes())
    else:
        content = source.read_bytes()[:_TEXT_BYTES]
    files.write_bytes(path := folder / f"{kind}-{purpose}", content)
    return path
