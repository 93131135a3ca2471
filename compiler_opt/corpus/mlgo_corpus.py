"""A corpus as ml-compiler-opt's extract_ir leaves it.

corpus_description.json lists the modules. Each has NAME.bc, NAME.cmd with its
arguments from -cc1 on, separated by NUL, and with ThinLTO NAME.thinlto.bc.
"""

import functools
import os
import pathlib

from compiler_opt.base import errors, files
from compiler_opt.clang import arguments as arguments_lib
from compiler_opt.clang import module
from compiler_opt.corpus import sources

FILE_NAME = "corpus_description.json"

_OVERRIDE = "global_command_override"
_UNFILLED: tuple[list[str], ...] = ([], ["<UNSPECIFIED>"])
_REMEDY = "Make the corpus again with ml-compiler-opt's extract_ir"


def _is_texts(value: object) -> bool:
    return isinstance(value, list) and all(map(arguments_lib.is_text, value))


def load(path: pathlib.Path) -> module.Corpus:
    stored = files.read_json(path, _REMEDY)
    fields = stored if isinstance(stored, dict) else {}
    names, thinlto = fields.get("modules"), fields.get("has_thinlto", False)
    if not (names and _is_texts(names) and isinstance(thinlto, bool)):
        raise errors.UserError(
            f'{path} needs "modules", a list of one or more file names, and '
            f'"has_thinlto", true or false. {_REMEDY}.'
        )
    override = fields.get(_OVERRIDE)
    # extract_ir leaves it so where it cannot know the commands.
    if override is not None and (override in _UNFILLED or not _is_texts(override)):
        raise errors.UserError(
            f'{path}: "{_OVERRIDE}" is not filled in. Set it to the arguments that '
            'compile a module, such as ["-O2", "-c"].'
        )
    folder = pathlib.Path(os.path.abspath(path)).parent
    arguments = functools.partial(_arguments, folder, override, thinlto)
    return module.Corpus(
        sources.project_name(folder),
        [
            module.Module(name, folder, functools.partial(arguments, name))
            for name in sorted(set(names))
        ],
        folder.name,
    )


def _arguments(
    folder: pathlib.Path, override: list[str] | None, thinlto: bool, name: str
) -> module.Translated:
    base = folder / name
    words = override or _read_command(f"{base}.cmd")
    words = arguments_lib.without_end_of_options(arguments_lib.without_outputs(words))
    # This one is of the build that the corpus came from.
    words = [word for word in words if not word.startswith("-fthinlto-index=")]
    words += ["-x", "ir", f"{base}.bc"]
    if thinlto:
        words += [f"-fthinlto-index={base}.thinlto.bc"]
        words += ["-mllvm", "-thinlto-assume-merged"]
    return module.Translated(words)


def _read_command(path: str) -> list[str]:
    try:
        data = pathlib.Path(path).read_bytes()
    except OSError as error:
        raise module.ModuleError(
            f"cannot read {path}: {error.strerror}. {_REMEDY}, or set {_OVERRIDE}."
        ) from error
    words = os.fsdecode(data).rstrip("\0").split("\0")
    if words[0] != "-cc1":
        raise module.ModuleError(f"{path} does not start with -cc1. {_REMEDY}.")
    return words
