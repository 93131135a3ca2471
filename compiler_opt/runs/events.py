"""Writes TensorBoard's event files.

TensorFlow's writer cannot mark a restart, and a full disk escapes it as a traceback.
"""

import time
from collections.abc import Mapping

from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.scalar import summary_v2 as scalar
from tensorboard.plugins.text import summary_v2 as text

from compiler_opt.base import files, urls
from compiler_opt.trace import records

_VERSION = "brain.Event:2"
_SECONDS_BETWEEN_WRITES = 5
_SECONDS_BETWEEN_UPLOADS = 60


def _event(**fields: object) -> bytes:
    event = event_pb2.Event(wall_time=time.time(), **fields)
    return records.frame(event.SerializeToString())


def _header(step: int) -> bytes:
    """Tells readers to drop what earlier files have from that step on."""
    start = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
    return _event(file_version=_VERSION) + _event(step=step, session_log=start)


def _new_path(folder: urls.Path) -> urls.Path:
    # Readers go through a folder's files in the order of their names.
    return folder / f"events.out.tfevents.{time.time():.6f}"


def _summary(scalars: Mapping[str, float], texts: Mapping[str, str]) -> object:
    summary = summary_pb2.Summary()
    for tag, value in scalars.items():
        summary.MergeFromString(scalar.scalar_pb(tag, value).SerializeToString())
    for tag, content in texts.items():
        # Indented, Markdown shows it as it is.
        block = "".join(f"    {line}\n" for line in content.splitlines())
        summary.MergeFromString(text.text_pb(tag, block).SerializeToString())
    return summary


class Writer:
    """Appends to a local file, which is made when there is something to write.

    A bucket downloads a whole object to append to it, so each write there is a file.
    """

    def __init__(self, folder: urls.Path) -> None:
        self._folder = folder
        self._is_remote = isinstance(folder, urls.Url)
        self._path: urls.Path | None = None
        self._held: list[bytes] = []
        self._last_write: float | None = None

    def add(
        self,
        step: int,
        scalars: Mapping[str, float],
        texts: Mapping[str, str] | None = None,
    ) -> None:
        if self._last_write is None:
            self._held.append(_header(step))
        self._held.append(_event(step=step, summary=_summary(scalars, texts or {})))
        pause = _SECONDS_BETWEEN_UPLOADS if self._is_remote else _SECONDS_BETWEEN_WRITES
        if self._last_write is None or time.monotonic() - self._last_write > pause:
            self.flush()

    def flush(self) -> None:
        if not self._held:
            return
        data = b"".join(self._held)
        if self._path and not self._is_remote:
            files.append(self._path, data)
        else:
            version = _event(file_version=_VERSION) if self._path else b""
            self._path = _new_path(self._folder)
            files.write_bytes(self._path, version + data)
        self._held, self._last_write = [], time.monotonic()


def write_hparams(
    folder: urls.Path,
    step: int,
    settings: Mapping[str, object],
    metrics: Mapping[str, float],
) -> None:
    """Replaces the run's row in the HParams dashboard."""
    values = {
        name: value if isinstance(value, bool | int | float) else str(value)
        for name, value in settings.items()
    }
    row = hparams.hparams_pb(values, trial_id=ascii(str(folder.parent))[1:-1])
    summary = summary_pb2.Summary.FromString(row.SerializeToString())
    data = _header(0) + _event(summary=summary)
    data += _event(step=step, summary=_summary(metrics, {}))
    earlier = urls.children(folder)
    # Under a new name, since a running TensorBoard reads no file twice.
    files.write_bytes(_new_path(folder), data)
    for path in earlier:
        path.unlink()
