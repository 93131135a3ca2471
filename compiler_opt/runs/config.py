"""Parses gin's settings: from files, from bindings, and from a run's saved config."""

import ast
import difflib
import inspect
import io
import json
import logging
import pathlib
import re
import tokenize
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import gin

from compiler_opt.base import errors, files, older, urls
from compiler_opt.runs import folders

_log = logging.getLogger(__name__)
_PACKAGE = pathlib.Path(__file__).resolve().parent.parent
_INCLUDE = re.compile(r"""^include\s+(['"])(.+?)\1[ \t]*(#.*)?$""", re.MULTILINE)
_SAVED = "the run's config.gin"
_HOW_TO_SET = "A setting reads `name.parameter = value`; see docs/configuration.md."
_UNKNOWN_PARAMETER = re.compile(
    r"Configurable '(.+?)' doesn't have a parameter named '(.+?)'"
)
_DENIED_PARAMETER = re.compile(
    r"'(.+?)' (?:doesn't include|has denylisted) kwarg '(.+?)'"
)
# A warm start reads it in place of default.gin, whose steps would undo too much.
_WARM = "adamw.gin"
_ONE_LINE_EACH = 10_000
_BINDING = re.compile(r"^([\w/.]+) ?= ?(.*)$", re.MULTILINE)
# These belong to one command, and a resume never takes them over.
_OF_A_COMMAND = ("train.max_seconds", "train.epochs_per_invocation", "train.cache_dir")

# By gin name, each as a value of JSON's. A function or a class is "@name".
Settings = dict[str, object]
# As gin holds them: by scope and configurable, then by parameter.
_Bindings = Mapping[tuple[str, str], Mapping[str, Any]]

_finalized: dict[tuple[str, str], Mapping[str, Any]] = {}
_inherited_names: set[str] = set()
# The settings that a bundled file was the last to give.
_bundled_names: set[str] = set()
# Each file that was read, and whether it is a bundled one.
_files_read: dict[str, bool] = {}


def bundled_folder() -> pathlib.Path:
    """Returns gin_configs/: in the package once installed, else beside it."""
    installed = _PACKAGE / "gin_configs"
    return installed if installed.is_dir() else _PACKAGE.parent / "gin_configs"


def saved_in(run: folders.TrainingFolder) -> str:
    """Returns the run's config.gin."""
    with files.reading_json(run.description, folders.FORMAT_VERSION) as stored:
        return older.config(files.read_text(run.config), stored)


def to_resume(run: folders.TrainingFolder) -> str:
    """Returns the run's config.gin, without what held for one command only."""
    return without(saved_in(run), _OF_A_COMMAND.__contains__)


def without(text: str, is_dropped: Callable[[str], bool]) -> str:
    """Leaves blank lines in place of some settings, which it is given the names of."""
    return "\n".join(
        "\n" * statement.count("\n")
        if is_dropped(statement.partition("=")[0].strip())
        else statement
        for statement in re.split(r"\n(?=\S)", text)
    )


def parse(
    gin_files: Sequence[str],
    bindings: Sequence[str],
    scopes: Collection[str],
    inherited: str = "",
    resumes: bool = False,
) -> None:
    """Replaces gin's settings with those inherited, the files', then the bindings'.

    Args:
        gin_files: Paths, or the names of bundled files.
        bindings: Single settings.
        scopes: Each `scope/name` that the code opens a gin scope for.
        inherited: Settings of an earlier run, which no bundled file overrides.
        resumes: Whether those are the run's own. Then no bundled file is read at all.
    """
    gin.clear_config()
    _parse_statements(inherited, _SAVED)
    exempt = set(_bindings(_SAVED))
    _inherited_names.clear()
    _bundled_names.clear()
    _files_read.clear()
    _inherited_names.update(_texts(gin.config_str(_ONE_LINE_EACH)))
    for name in gin_files:
        _parse_file(name, resumes, including=())
    for binding in bindings:
        _parse_text(binding, f"--gin_bindings={binding}", resumes, including=())
    source = " or ".join([*gin_files, "--gin_bindings"])
    for problem in _latent_mistakes(_bindings(source), scopes, exempt):
        raise errors.UserError(f"in {source}, {problem}. {_HOW_TO_SET}")


def files_without_bundled() -> list[str]:
    """Returns the user's own files, if none of them has included a bundled one."""
    return [] if any(_files_read.values()) else list(_files_read)


@gin.config.register_finalize_hook
def _note_bindings(bindings: _Bindings) -> None:
    _finalized.clear()
    _finalized.update(bindings)


def _bindings(source: str) -> _Bindings:
    """Runs gin's own checks, such as that every macro is set, and leaves it open."""
    try:
        with gin.unlock_config():
            gin.finalize()
    except ValueError as error:
        raise errors.UserError(_explain(error, source)) from error
    return _finalized


def _latent_mistakes(
    bindings: _Bindings, scopes: Collection[str], exempt: Collection[tuple[str, str]]
) -> Iterator[str]:
    """Yields what gin accepts, but would ignore or fail on later."""
    references = list(gin.config.iterate_references(bindings))
    used = {reference.config_key for reference in references}
    # The keys of a dictionary, such as model.heads, name scopes too.
    values = [value for group in bindings.values() for value in group.values()]
    keys = {key for value in values if isinstance(value, dict) for key in value}
    for scope, selector in sorted(bindings.keys() - used - set(exempt)):
        name = f"{scope}/{selector.rpartition('.')[2]}"
        if selector == "gin.macro":
            yield f"{scope} is not a setting, and nothing uses it as %{scope}"
        elif scope and name not in scopes and scope not in keys:
            yield f"{name} has a scope that is never opened"
    for reference in references:
        selector = reference.config_key[1]
        bound = {
            *bindings.get(("", selector), ()),
            *bindings.get(reference.config_key, ()),
        }
        if reference.evaluate and any(
            parameter.default is parameter.empty and name not in bound
            for name, parameter in inspect.signature(
                reference.configurable.wrapped
            ).parameters.items()
        ):
            yield f"{reference} cannot be called here; leave out the parentheses"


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


def _is_bundled(path: urls.Path) -> bool:
    return path.resolve().parent == bundled_folder().resolve()


def _parse_file(name: str, resumes: bool, including: tuple[urls.Path, ...]) -> None:
    path = _find(name, including[-1].parent if including else pathlib.Path())
    if path.resolve() in [other.resolve() for other in including]:
        raise errors.UserError(f"{path} includes itself. Remove that include.")
    _files_read[name] = is_bundled = _is_bundled(path)
    if is_bundled and resumes:
        _log.info("The run is resumed, so its config.gin replaces %s.", path.name)
        return
    is_warm = bool(_inherited_names) and _WARM not in [one.name for one in including]
    if is_bundled and is_warm and path.name == "default.gin":
        path = bundled_folder() / _WARM
    text = files.read_text(path)
    if is_bundled:
        text = without(text, _inherited_names.__contains__)
    _parse_text(text, str(path), resumes, (*including, path))


def _parse_text(
    text: str, source: str, resumes: bool, including: tuple[urls.Path, ...]
) -> None:
    """Parses gin text. Unlike gin, it looks for an include beside the file."""

    def parse_part(start: int, end: int) -> None:
        earlier_lines = "\n" * text.count("\n", 0, start)
        _parse_statements(earlier_lines + text[start:end], source)
        names = _texts(text[start:end])
        _bundled_names.difference_update(names)
        if including and _is_bundled(including[-1]):
            _bundled_names.update(names)

    position = 0
    for include in _INCLUDE.finditer(text):
        parse_part(position, include.start())
        _parse_file(include[2], resumes, including)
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


def _texts(config: str) -> dict[str, str]:
    return dict(_BINDING.findall(config))


def in_force(groups: Mapping[str, Mapping[str, object]]) -> Settings:
    """Returns the settings that have been used, in a form that compares.

    Args:
        groups: Their values, by gin name. gin leaves out a default that is a function,
            and may spell one function in several ways, so they are named from these.
    """
    texts = _texts(gin.operative_config_str(_ONE_LINE_EACH))

    def expand(text: str) -> str:
        return re.sub(
            r"%([\w/]+)", lambda m: expand(texts[m[1]]) if m[1] in texts else m[0], text
        )

    found = {name: _value(expand(text)) for name, text in texts.items() if "." in name}
    for group, values in groups.items():
        for name, value in values.items():
            if callable(value):
                found[f"{group}.{name}"] = f"@{getattr(value, '__name__', 'unnamed')}"
    return dict(sorted(found.items()))


def group_of(setting: str) -> str:
    """Returns the function or class that a setting belongs to, without any scope."""
    return setting.rpartition("/")[2].rpartition(".")[0].rpartition(".")[2]


def _value(text: str) -> object:
    try:
        return json.loads(json.dumps(ast.literal_eval(text), allow_nan=False))
    except (SyntaxError, TypeError, ValueError):
        return text


def announce_unused() -> None:
    """Names the user's settings that nothing chose, or that scoped ones override."""
    bound = _texts(gin.config_str(_ONE_LINE_EACH))
    used = _texts(gin.operative_config_str(_ONE_LINE_EACH))
    through_scopes = {(name.rpartition("/")[2], text) for name, text in used.items()}
    passed_over = {*used, *_inherited_names, *_bundled_names}
    unused = [
        name
        for name, _ in sorted(bound.items() - through_scopes)
        if "." in name and name not in passed_over
    ]
    if unused:
        _log.info("Not in use with these settings: %s.", ", ".join(unused))
