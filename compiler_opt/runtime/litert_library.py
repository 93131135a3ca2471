"""Finds LiteRT's C library, which the plugin runs policies with."""

import dataclasses
import importlib.metadata
import pathlib

from compiler_opt.base import errors

# The C API changes between releases, and a wrong signature would crash the compiler.
# Before adding one, check llvm/plugin/LiteRt.h against its headers, and run the tests.
TESTED = ("2.4.1",)
FILE_NAME = "libLiteRt.so"

_PACKAGE = "ai-edge-litert"
_REMEDY = f"Run: pip install --force-reinstall --no-deps {_PACKAGE}=={TESTED[-1]}"


@dataclasses.dataclass(frozen=True)
class Library:
    version: str
    path: pathlib.Path


def find() -> Library:
    try:
        package = importlib.metadata.distribution(_PACKAGE)
    except importlib.metadata.PackageNotFoundError as error:
        raise errors.UserError(f"{_PACKAGE} is not installed. {_REMEDY}") from error
    if package.version not in TESTED:
        raise errors.UserError(
            f"{_PACKAGE} {package.version} is installed, and the compiler can run a "
            f"policy only with {' or '.join(TESTED)}, since LiteRT's C API changes "
            f"between releases. {_REMEDY}"
        )
    path = pathlib.Path(str(package.locate_file(f"ai_edge_litert/{FILE_NAME}")))
    if not path.is_file():
        raise errors.UserError(f"{path} is missing. {_REMEDY}")
    return Library(package.version, path)
