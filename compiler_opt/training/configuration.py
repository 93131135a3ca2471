"""Parses gin's settings, having imported every module that declares some."""

import ast
import json
import logging
import re
from collections.abc import Mapping, Sequence

import gin

from compiler_opt import __version__
from compiler_opt.base import gin_files
from compiler_opt.data import masking, normalization, vocabulary_builder
from compiler_opt.data import settings as data_settings
from compiler_opt.model import encoder, heads, losses, pooled_encoder, pretraining
from compiler_opt.training import schedules, settings

_log = logging.getLogger(__name__)
_DECLARE_SETTINGS = (
    data_settings,
    encoder,
    heads,
    losses,
    masking,
    normalization,
    pooled_encoder,
    schedules,
    settings,
    vocabulary_builder,
)
_ONE_LINE_EACH = 10_000
_BINDING = re.compile(r"^([\w/.]+) = (.*)$", re.MULTILINE)

# By gin name, each as a value of JSON's. A function or a class is "@name".
Settings = dict[str, object]


def parse(
    files: Sequence[str], bindings: Sequence[str] = (), recipes: str = __version__
) -> None:
    scopes = [f"{head}/ColumnHead" for head in pretraining.COLUMN_HEADS]
    gin_files.parse(files, bindings, scopes, recipes)


def in_force(groups: Mapping[str, object]) -> Settings:
    """Returns the settings that have been used, in a form that compares.

    Args:
        groups: Dataclasses by gin name. gin leaves out a default that is a function,
            and may spell one function in several ways, so they are named from these.
    """
    texts = dict(_BINDING.findall(gin.operative_config_str(_ONE_LINE_EACH)))

    def expand(text: str) -> str:
        return re.sub(
            r"%([\w/]+)", lambda m: expand(texts[m[1]]) if m[1] in texts else m[0], text
        )

    found = {name: _value(expand(text)) for name, text in texts.items() if "." in name}
    for group, values in groups.items():
        for name, value in vars(values).items():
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
    """Names the settings of things that nothing chose, such as another optimizer."""
    bound, used = (
        {name for name, _ in _BINDING.findall(text(_ONE_LINE_EACH))}
        for text in (gin.config_str, gin.operative_config_str)
    )
    used |= {name.rpartition("/")[2] for name in used}
    if unused := sorted(name for name in bound - used if "." in name):
        _log.info("Not in use with these settings: %s.", ", ".join(unused))
