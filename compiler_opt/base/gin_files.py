"""Finds and parses gin files, the bundled ones included."""

import difflib
import inspect
import io
import logging
import pathlib
import re
import tokenize
from collections.abc import Collection, Iterator, Sequence

import gin

from compiler_opt import __version__
from compiler_opt.base import errors, files, urls

_log = logging.getLogger(__name__)
_PACKAGE = pathlib.Path(__file__).resolve().parent.parent
_INCLUDE = re.compile(r"""^include\s+(['"])(.+?)\1[ \t]*(#.*)?$""", re.MULTILINE)
_HOW_TO_SET = "A setting reads `name.parameter = value`; see docs/configuration.md."
_UNKNOWN_PARAMETER = re.compile(
    r"Configurable '(.+?)' doesn't have a parameter named '(.+?)'"
)
_DENIED_PARAMETER = re.compile(
    r"'(.+?)' (?:doesn't include|has denylisted) kwarg '(.+?)'"
)


def bundled_folder() -> pathlib.Path:
    """Returns gin_configs/: in the package once installed, else beside it."""
    installed = _PACKAGE / "gin_configs"
    return installed if installed.is_dir() else _PACKAGE.parent / "gin_configs"


def parse(
    gin_files: Sequence[str],
    bindings: Sequence[str],
    scopes: Collection[str],
    recipes: str = __version__,
) -> None:
    """Replaces gin's settings with those of the files, then of the bindings.

    Args:
        gin_files: Paths, or the names of bundled files.
        bindings: Single settings.
        scopes: Each `scope/name` that the code opens a gin scope for.
        recipes: The release whose bundled files are meant.
    """
    gin.clear_config()
    for name in gin_files:
        _parse_file(name, recipes, including=())
    for binding in bindings:
        _parse_text(binding, f"--gin_bindings={binding}", recipes, including=())
    for problem in _latent_mistakes(scopes):
        raise errors.UserError(
            f"in {', '.join(gin_files)} or --gin_bindings, {problem}. {_HOW_TO_SET}"
        )


def _latent_mistakes(scopes: Collection[str]) -> Iterator[str]:
    """Yields what gin accepts, but would ignore or fail on later."""
    text = gin.config_str()
    code = re.sub(r"""'(\\.|[^'\\])*'|"(\\.|[^"\\])*"|#.*""", "", text)
    macros = set(re.findall(r"^([\w/]+) =", code, re.MULTILINE))
    used = set(re.findall(r"%([\w/]+)(?![\w/.])", code))
    for name in sorted(macros - used):
        yield f"{name} is not a setting, and nothing uses it as %{name}"
    for name in sorted(used - macros):
        yield f"%{name} is used but never set"
    for name in re.findall(r"^([\w/]+/\w+)\.\w+ =", code, re.MULTILINE):
        if name not in scopes and f"@{name}" not in code:
            yield f"{name} has a scope that is never opened"
    for name in re.findall(r"@([\w/.]+)\(\)", code):
        signature = inspect.signature(gin.get_configurable(name))
        for parameter in signature.parameters.values():
            if (
                parameter.default is parameter.empty
                and f".{parameter.name} =" not in code
            ):
                yield f"@{name}() cannot be called here; leave out the parentheses"


def _find(name: str, beside: urls.Path) -> urls.Path:
    bundled = bundled_folder()
    path = files.any_path(name)
    folders = beside, pathlib.Path(), bundled, bundled.parent
    is_url = isinstance(path, urls.Url)
    for candidate in [path] if is_url else [folder / str(path) for folder in folders]:
        if candidate.is_file():
            return candidate
    known = ", ".join(sorted(p.name for p in bundled.glob("*.gin")))
    raise errors.UserError(
        f"there is no gin file {name}. Give a path, or one of the bundled {known}."
    )


def _as_released(path: urls.Path, release: str) -> urls.Path:
    """A bundled file that has been tuned since is kept in a folder of that release."""
    bundled = bundled_folder().resolve()
    kept = bundled / release / path.name
    if path.resolve().parent != bundled or not kept.is_file():
        return path
    _log.info("Reading %s as release %s had it, to fit that run.", path.name, release)
    return kept


def _parse_file(name: str, recipes: str, including: tuple[urls.Path, ...]) -> None:
    path = _find(name, including[-1].parent if including else pathlib.Path())
    path = _as_released(path, recipes)
    if path.resolve() in [other.resolve() for other in including]:
        raise errors.UserError(f"{path} includes itself. Remove that include.")
    _parse_text(files.read_text(path), str(path), recipes, (*including, path))


def _parse_text(
    text: str, source: str, recipes: str, including: tuple[urls.Path, ...]
) -> None:
    """Follows includes itself: gin would not look beside the including file."""

    def parse_part(start: int, end: int) -> None:
        earlier_lines = "\n" * text.count("\n", 0, start)
        _parse_statements(earlier_lines + text[start:end], source)

    position = 0
    for include in _INCLUDE.finditer(text):
        parse_part(position, include.start())
        _parse_file(include[2], recipes, including)
        position = include.end()
    parse_part(position, len(text))


def _parse_statements(text: str, source: str) -> None:
    try:
        gin.parse_config(io.StringIO(text))
    except (
        ImportError,
        LookupError,
        OSError,
        SyntaxError,
        TypeError,
        ValueError,
        tokenize.TokenError,
    ) as error:
        raise errors.UserError(_explain(error, source)) from error


def _explain(error: Exception, source: str) -> str:
    cause = str(error).partition("\n")[0].rstrip(".")
    line = re.search(r"line (\d+)", str(error))
    if line and not source.startswith("--"):
        source += f", line {line[1]}"
    remedy = _HOW_TO_SET
    if unknown := _UNKNOWN_PARAMETER.search(cause):
        close = difflib.get_close_matches(unknown[2], _parameters(unknown[1]), n=1)
        if close:
            remedy = f"Did you mean {unknown[1]}.{close[0]}?"
    elif denied := _DENIED_PARAMETER.search(cause):
        cause = f"{denied[2]} cannot be set on {denied[1]}"
        own = {name: denied[1] for name in _parameters(denied[1]) if name != denied[2]}
        owners = own | dict.fromkeys(_parameters("train"), "train")
        if close := difflib.get_close_matches(denied[2], owners, n=1, cutoff=0.7):
            remedy = f"Did you mean {owners[close[0]]}.{close[0]}?"
    return f"{source}: {cause}. {remedy}"


def _parameters(configurable: str) -> list[str]:
    target = gin.get_configurable(configurable)
    if isinstance(target, type):
        target = inspect.getattr_static(target, "__init__")
    return list(inspect.signature(target).parameters)
