"""Defines a command's flags with absl, and keeps the text of its --help."""

import functools
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

from absl import flags

Values = flags.FlagValues
UsageError = flags.Error

_log = logging.getLogger(__name__)
# Whoever gives one of these twice most likely wants both to be read.
_INPUTS = ("data_path", "encoder", "policy_path", "profile", "vocab_dir", "warm_start")


class _SingleFlag(flags.Flag):
    """A flag with one value, which never drops an earlier one in silence."""

    def parse(self, argument: str) -> None:
        if self.present and argument != self.value:
            twice = f"--{self.name} is given twice, as {self.value} and as {argument}"
            if self.name in _INPUTS:
                raise UsageError(f"{twice}, and this command takes one. Remove one.")
            _log.warning("%s. The last one counts.", twice)
        super().parse(argument)


class Options:
    """Each method takes a flag's name and a sentence or two on it.

    The help adds whether it is required, whether it may be repeated, and its default.
    """

    def __init__(self) -> None:
        self.values = Values()
        self.help: list[str] = []

    def text(
        self, name: str, purpose: str, default: str | None = None, needs: str = ""
    ) -> None:
        """A flag that `needs` something, such as "a folder", is required."""

        def define(*arguments: Any, flag_values: flags.FlagValues) -> None:
            flag = _SingleFlag(flags.ArgumentParser(), None, *arguments)
            flags.DEFINE_flag(flag, flag_values)

        self._add(define, name, default, purpose, needs)

    def texts(
        self, name: str, purpose: str, default: Sequence[str] = (), needs: str = ""
    ) -> None:
        purpose += " May be repeated."
        self._add(flags.DEFINE_multi_string, name, list(default), purpose, needs)

    def integer(
        self,
        name: str,
        purpose: str,
        default: int | None = None,
        low: int = 1,
        high: int | None = None,
    ) -> None:
        define = functools.partial(
            flags.DEFINE_integer, lower_bound=low, upper_bound=high
        )
        self._add(define, name, default, purpose)

    def positive(
        self, name: str, purpose: str, default: float, high: float = math.inf
    ) -> None:
        self._add(flags.DEFINE_float, name, default, purpose)
        limit = f", at most {high:g}" * (high < math.inf)
        self.check(
            name, lambda v: 0 < v <= high and v < math.inf, f"it must be above 0{limit}"
        )

    def switch(self, name: str, purpose: str, default: bool = False) -> None:
        flags.DEFINE_boolean(name, default, purpose, flag_values=self.values)
        self._describe(name, purpose + f" --no{name} turns it off." * default)

    def choice(self, name: str, purpose: str, choices: Sequence[str]) -> None:
        """The first is the default."""
        flags.DEFINE_enum(name, choices[0], choices, purpose, flag_values=self.values)
        purpose += f" The default is {choices[0]}."
        self._describe(f"{name}={'|'.join(choices)}", purpose)

    def check(self, name: str, holds: Callable[[Any], bool], otherwise: str) -> None:
        flags.register_validator(name, holds, otherwise, flag_values=self.values)

    def _add(
        self,
        define: Callable[..., object],
        name: str,
        default: object,
        purpose: str,
        needs: str = "",
    ) -> None:
        define(name, default, purpose, flag_values=self.values)
        if needs:
            self.check(name, _is_given, f"{needs} is required")
            purpose += " Required."
        elif isinstance(default, int | float):
            purpose += f" The default is {default:g}."
        self._describe(name, purpose)

    def _describe(self, flag: str, text: str) -> None:
        self.help.append(f"  --{flag}\n{flags.text_wrap(text, 80, ' ' * 6)}")


def _is_given(value: str | list[str] | None) -> bool:
    texts = [value] if isinstance(value, str) else value or [""]
    return all(text.strip() for text in texts)
