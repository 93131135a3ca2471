"""Files in a cache folder, each named by a hash of all that it depends on."""

import contextlib
import logging
import pathlib
from collections.abc import Callable, Iterator

import numpy as np

from compiler_opt import __version__
from compiler_opt.base import archives, files, hashing

# Part of every name, so a file of another version is never opened.
FORMAT_VERSION = 2

_log = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]


def path_for(folder: pathlib.Path, name: str, key: object) -> pathlib.Path:
    """Puts a hash of `key`, which has the same repr in any process, before `name`."""
    return folder / f"{hashing.name((FORMAT_VERSION, __version__, key))}.{name}"


@contextlib.contextmanager
def working_on(path: pathlib.Path) -> Iterator[None]:
    """Waits for any other process that is making the file."""
    files.check_writable(path.parent)
    with files.locked(path.with_suffix(".lock"), wait=True):
        files.remove_leftovers(path.parent, of=path.name)
        yield


def warn_of_damage(path: pathlib.Path) -> None:
    _log.warning("the cache file %s is damaged; making it again.", path)


def remembered(path: pathlib.Path, compute: Callable[[], Arrays]) -> Arrays:
    """Returns the file's arrays, having computed them unless it is there and whole."""
    with working_on(path):
        if path.exists():
            with (
                contextlib.suppress(archives.DamagedError),
                archives.reading(path, FORMAT_VERSION, "") as arrays,
            ):
                return arrays
            warn_of_damage(path)
        arrays = compute()
        archives.write(path, FORMAT_VERSION, arrays, compress=True)
        return arrays
