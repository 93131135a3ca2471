"""Where a run keeps its files, and its log."""

import abc
import contextlib
import dataclasses
import json
import logging
import pathlib
from collections.abc import Iterable, Iterator

from compiler_opt.base import errors, files, urls

# Of a folder's description and config.gin. Version 2 added users' heads to runs, and
# gave policy runs the checkpoints of pretraining.
FORMAT_VERSION = 2


@dataclasses.dataclass(frozen=True)
class Folder(abc.ABC):
    root: urls.Path

    @property
    @abc.abstractmethod
    def description(self) -> urls.Path:
        """The file that makes the folder a run of this kind."""

    @property
    @abc.abstractmethod
    def checkpoints(self) -> urls.Path:
        """The folder of its checkpoints."""

    @property
    def best_checkpoint(self) -> urls.Path:
        return self.checkpoints / "best.npz"

    @property
    def config(self) -> urls.Path:
        return self.root / "config.gin"

    @property
    def metrics(self) -> urls.Path:
        return self.root / "metrics.jsonl"

    @property
    def train_events(self) -> urls.Path:
        return self.root / "train"

    @property
    def validation_events(self) -> urls.Path:
        return self.root / "validation"

    @property
    def log(self) -> urls.Path:
        return self.root / "train.log"

    @property
    def _start_mark(self) -> urls.Path:
        return self.root / ".starting"

    def holds_run(self) -> bool:
        return self.description.exists()

    def write_metrics(self, lines: Iterable[object]) -> None:
        text = "".join(json.dumps(line, allow_nan=False) + "\n" for line in lines)
        files.write_text(self.metrics, text)

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        """Keeps other processes out of a local folder, to start or resume a run."""
        files.check_writable(self.root)
        with contextlib.ExitStack() as stack:
            if isinstance(self.root, pathlib.Path):
                self._lock(self.root, stack)
            self._check_contents()
            yield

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
        for folder in (self.root, *self._parts()):
            if isinstance(folder, pathlib.Path):
                files.remove_leftovers(folder)

    @abc.abstractmethod
    def _parts(self) -> list[urls.Path]:
        """Returns what a run of this kind may overwrite."""

    def _lock(self, root: pathlib.Path, stack: contextlib.ExitStack) -> None:
        # A run that never starts leaves no folder.
        for folder in reversed([root, *root.parents]):
            if not folder.exists():
                stack.callback(_remove_if_empty, folder)
        try:
            stack.enter_context(files.locked(root / ".lock", wait=False))
        except BlockingIOError:
            raise errors.UserError(
                f"another process is training in {root}. Wait for it to end, stop it, "
                "or choose another --root_dir."
            ) from None

    def _check_contents(self) -> None:
        if self.holds_run() or self._start_mark.exists():
            return
        for path in self._parts():
            if path.exists():
                raise errors.UserError(
                    f"{self.root} already holds a run (it has {path.name}) that cannot "
                    f"be resumed (it has no {self.description.name}), and is never "
                    "overwritten. Choose another --root_dir, or remove that folder."
                )


class RunFolder(Folder):
    """That of train_semisupervised."""

    @property
    def description(self) -> urls.Path:
        return self.root / "run.json"

    @property
    def vocabulary(self) -> urls.Path:
        return self.root / "vocab"

    @property
    def sample(self) -> urls.Path:
        return self.root / "sample.npz"

    @property
    def hparams_events(self) -> urls.Path:
        return self.root / "hparams"

    @property
    def checkpoints(self) -> urls.Path:
        return self.root / "policy"

    @property
    def findings(self) -> urls.Path:
        return self.root / "findings.json"

    @property
    def exports(self) -> urls.Path:
        return self.root / "encoder"

    @property
    def best_export(self) -> urls.Path:
        return self.exports / "best"

    def export(self, epoch: int) -> urls.Path:
        return self.exports / f"epoch{epoch}"

    def _parts(self) -> list[urls.Path]:
        stored = [self.config, self.metrics, self.vocabulary, self.sample]
        events = [self.train_events, self.validation_events, self.hparams_events]
        return [*stored, *events, self.checkpoints, self.exports, self.findings]


class PolicyFolder(Folder):
    """That of train_policy."""

    root: pathlib.Path

    @property
    def description(self) -> pathlib.Path:
        return self.root / "policy_run.json"

    @property
    def checkpoints(self) -> pathlib.Path:
        return self.root / "checkpoints"

    @property
    def version_1_checkpoint(self) -> pathlib.Path:
        return self.root / "checkpoint.npz"

    @property
    def saved_policy(self) -> pathlib.Path:
        return self.root / "saved_policy"

    @property
    def imitation_policy(self) -> pathlib.Path:
        return self.root / "imitation_policy"

    @property
    def scores(self) -> pathlib.Path:
        return self.root / "scores.json"

    @property
    def start_encoder(self) -> pathlib.Path:
        return self.root / "start_encoder"

    @property
    def excerpts(self) -> pathlib.Path:
        return self.root / "excerpts"

    @property
    def bundle(self) -> pathlib.Path:
        """The current round's policy. Compilers may not load code from TMPDIR."""
        return self.root / "bundle"

    @property
    def trials(self) -> pathlib.Path:
        return self.root / "trials"

    def round_trials(self, number: int) -> pathlib.Path:
        return self.trials / f"round{number:04d}.npz"

    def _parts(self) -> list[urls.Path]:
        stored = [self.config, self.metrics, self.checkpoints, self.trials]
        stored.append(self.version_1_checkpoint)
        policies = [self.saved_policy, self.imitation_policy]
        events = [self.train_events, self.validation_events]
        return [*stored, *policies, *events, self.start_encoder, self.scores]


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
