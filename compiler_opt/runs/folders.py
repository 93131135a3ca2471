"""Where a run keeps its files, and its log."""

import abc
import contextlib
import json
import logging
import pathlib
from collections.abc import Iterable, Iterator

from compiler_opt.base import errors, files, urls

# Of a folder's description and config.gin. Version 2 added users' heads to runs, and
# gave policy runs the checkpoints of pretraining. Version 3 added labels and live
# ranges, and version 4 the record of what a run was trained on.
FORMAT_VERSION = 4


class Folder(abc.ABC):
    """What every kind of run has. The `description` is what makes the folder a run."""

    _ACTIVITY = "training"

    def __init__(self, root: urls.Path, description: str) -> None:
        self.root = root
        self.description = root / description

    def holds_run(self) -> bool:
        return self.description.exists()

    @abc.abstractmethod
    def owns(self, path: pathlib.Path) -> bool:
        """Tells whether this is a run, and keeps something of its own at `path`."""

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        """Keeps other processes out of a local folder, to start or resume a run."""
        files.check_writable(self.root)
        with contextlib.ExitStack() as stack:
            if isinstance(self.root, pathlib.Path):
                self._lock(self.root, stack)
            if not self.holds_run():
                self._check_new()
            yield

    def _lock(self, root: pathlib.Path, stack: contextlib.ExitStack) -> None:
        # A run that never starts leaves no folder.
        for folder in reversed([root, *root.parents]):
            if not folder.exists():
                stack.callback(_remove_if_empty, folder)
        try:
            stack.enter_context(files.locked(root / ".lock", wait=False))
        except BlockingIOError:
            raise errors.UserError(
                f"another process is {self._ACTIVITY} in {root}. Wait for it to end, "
                "stop it, or choose another --root_dir."
            ) from None

    @abc.abstractmethod
    def _check_new(self) -> None:
        """Fails if to start a run here would overwrite anything."""


class TuningFolder(Folder):
    """That of tune. Users commit only its `plans` and its `profile`.

    While a search is under way, its own profile is the `next_profile`.
    """

    _ACTIVITY = "working"
    root: pathlib.Path

    def __init__(self, root: pathlib.Path) -> None:
        super().__init__(root, description="search.json")
        self.plans = root / "tuning.json"
        self.profile = root / "profile.profdata"
        self.next_profile = root / "next.profdata"
        self.result = root / "result.json"

    def owns(self, path: pathlib.Path) -> bool:
        profiles = self.profile, self.next_profile
        return (
            path in (self.description, self.plans, self.result, *profiles)
            and any(profile.exists() for profile in profiles)
            and (self.holds_run() or self.plans.exists())
        )

    def _check_new(self) -> None:
        files.remove_leftovers(self.root)
        held = sorted(p.name for p in self.root.iterdir() if p.name != ".lock")
        if held and not self.plans.exists():
            raise errors.UserError(
                f"{self.root} holds {held[0]}, and no search to resume. Choose a new "
                "or an empty --root_dir."
            )


class TrainingFolder(Folder):
    """What the runs of encoders and of policies both have."""

    def __init__(self, root: urls.Path, description: str, checkpoints: str) -> None:
        super().__init__(root, description)
        self.checkpoints = root / checkpoints
        self.best_checkpoint = self.checkpoints / "best.npz"
        self.config = root / "config.gin"
        self.metrics = root / "metrics.jsonl"
        self.train_events = root / "train"
        self.validation_events = root / "validation"
        self.log = root / "train.log"
        self._start_mark = root / ".starting"
        # What a run of this kind may overwrite.
        self._parts = [self.config, self.metrics, self.checkpoints]
        self._parts += [self.train_events, self.validation_events]

    def owns(self, path: pathlib.Path) -> bool:
        is_own = path in (self.description, self.log, *self._parts)
        return is_own and self.holds_run() and self.config.exists()

    def write_metrics(self, lines: Iterable[object]) -> None:
        text = "".join(json.dumps(line, allow_nan=False) + "\n" for line in lines)
        files.write_text(self.metrics, text)

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """Marks a half-made run as ours, so that a killed start can be made again."""
        files.append(self._start_mark, b"\n")
        yield
        self._start_mark.unlink()

    def tidy(self) -> None:
        """Removes what a killed process left half-written."""
        if self._start_mark.exists():
            self._start_mark.unlink()
        for folder in (self.root, *self._parts):
            if isinstance(folder, pathlib.Path):
                files.remove_leftovers(folder)

    def _check_new(self) -> None:
        if self._start_mark.exists():
            return
        for path in self._parts:
            if path.exists():
                raise errors.UserError(
                    f"{self.root} already holds a run (it has {path.name}) that cannot "
                    f"be resumed (it has no {self.description.name}), and is never "
                    "overwritten. Choose another --root_dir, or remove that folder."
                )


class RunFolder(TrainingFolder):
    """That of train_semisupervised."""

    def __init__(self, root: urls.Path) -> None:
        super().__init__(root, description="run.json", checkpoints="policy")
        self.vocabulary = root / "vocab"
        self.sample = root / "sample.npz"
        self.hparams_events = root / "hparams"
        self.findings = root / "findings.json"
        self.exports = root / "encoder"
        self.best_export = self.exports / "best"
        self._parts += [self.vocabulary, self.sample, self.hparams_events]
        self._parts += [self.findings, self.exports, root / "trained_on.json"]

    def export(self, epoch: int) -> urls.Path:
        return self.exports / f"epoch{epoch}"


class PolicyFolder(TrainingFolder):
    """That of train_policy."""

    root: pathlib.Path

    def __init__(self, root: pathlib.Path) -> None:
        super().__init__(root, description="policy_run.json", checkpoints="checkpoints")
        self.version_1_checkpoint = root / "checkpoint.npz"
        self.saved_policy = root / "saved_policy"
        self.imitation_policy = root / "imitation_policy"
        self.scores = root / "scores.json"
        self.start_encoder = root / "start_encoder"
        self.excerpts = root / "excerpts"
        self.trials = root / "trials"
        # The current round's policy. Compilers may not load code from TMPDIR.
        self.bundle = root / "bundle"
        self._parts += [self.version_1_checkpoint, self.trials, self.scores]
        self._parts += [self.saved_policy, self.imitation_policy, self.start_encoder]
        self._parts += [self.bundle]

    def owns(self, path: pathlib.Path) -> bool:
        # They are not among the parts, which would keep a new run from reusing them.
        return super().owns(self.scores if path == self.excerpts else path)

    def round_trials(self, number: int) -> pathlib.Path:
        return self.trials / f"round{number:04d}.npz"


def _remove_if_empty(folder: pathlib.Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


class RunLog(logging.Handler):
    """Copies messages to a file. It holds them until the folder is known to be ours."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._path: urls.Path | None = None
        self._held: list[str] = []

    def start(self, path: urls.Path) -> None:
        self._path = path
        self._write()

    def emit(self, record: logging.LogRecord) -> None:
        self._held.append(self.format(record) + "\n")
        # The lines stay held, and the next checkpoint reports a full disk.
        with contextlib.suppress(errors.UserError):
            self._write()

    def _write(self) -> None:
        if self._path:
            text = "".join(self._held)
            files.append(self._path, text.encode(errors="backslashreplace"))
            self._held.clear()


@contextlib.contextmanager
def recording() -> Iterator[RunLog]:
    """Yields the log, which also gets the error that ends the command."""
    log, logger = RunLog(), logging.getLogger("compiler_opt")
    logger.addHandler(log)
    try:
        yield log
    except errors.UserError as error:
        level = "INFO" if isinstance(error, errors.StoppedError) else "ERROR"
        log.emit(logging.makeLogRecord({"msg": error.message, "levelname": level}))
        raise
    finally:
        logger.removeHandler(log)
