"""Where `tune` keeps its files, and what it resumes from."""

import contextlib
import dataclasses
import pathlib
from collections.abc import Iterator, Mapping
from typing import Any

from compiler_opt.base import errors, files
from compiler_opt.programs import search
from compiler_opt.runtime import tuning_files
from compiler_opt.schema import figures

_CHECKPOINT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Run:
    """A --root_dir. `settings` are those that a resumed run must share, by flag."""

    root: pathlib.Path
    settings: Mapping[str, Any]

    @property
    def profile(self) -> pathlib.Path:
        return self.root / tuning_files.PROFILE

    @property
    def result(self) -> pathlib.Path:
        return self.root / figures.TUNING_RESULT

    @property
    def _checkpoint(self) -> pathlib.Path:
        return self.root / tuning_files.CHECKPOINT

    @contextlib.contextmanager
    def taken(self) -> Iterator[search.Progress]:
        """Keeps other processes out, and yields what has been done so far."""
        files.check_writable(self.root)
        existed = self.root.exists()
        with contextlib.ExitStack() as stack:
            if not existed:  # A run that never starts leaves no folder.
                stack.callback(self._remove_if_empty)
            try:
                stack.enter_context(files.locked(self.root / ".lock", wait=False))
            except BlockingIOError:
                raise errors.UserError(
                    f"another process is working in {self.root}. Wait for it to end, "
                    "stop it, or choose another --root_dir."
                ) from None
            files.remove_leftovers(self.root)
            yield self._read()

    def save(self, done: search.Progress) -> None:
        header = {
            "format_version": _CHECKPOINT_VERSION,
            "settings": self.settings,
            "trials": done.trials,
            "seconds": done.seconds,
            "history": done.history,
        }
        rows = tuning_files.rows(done.plans)
        files.write_json_rows(self._checkpoint, header, "functions", rows)

    def _remove_if_empty(self) -> None:
        with contextlib.suppress(OSError):
            self.root.rmdir()

    def _read(self) -> search.Progress:
        if not self._checkpoint.exists():
            if held := sorted(p.name for p in self.root.iterdir() if p.name != ".lock"):
                raise errors.UserError(
                    f"{self.root} holds {held[0]}, and no search to resume. Choose a "
                    "new or an empty --root_dir."
                )
            return search.Progress()
        with files.reading_json(self._checkpoint, _CHECKPOINT_VERSION) as stored:
            for name, value in self.settings.items():
                if stored["settings"][name] != value:
                    raise errors.UserError(
                        f"{self.root} was tuned with another {name}: "
                        f"{stored['settings'][name]!r}, and now {value!r}. Choose "
                        "another --root_dir, or remove that folder."
                    )
            return search.Progress(
                plans=tuning_files.from_rows(stored["functions"]),
                trials=int(stored["trials"]),
                seconds=float(stored["seconds"]),
                history=[(int(n), float(ratio)) for n, ratio in stored["history"]],
            )
