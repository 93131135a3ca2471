"""Reads the scalars in TensorBoard's event files."""

import logging

import numpy as np
from google.protobuf import message
from tensorboard.compat.proto import event_pb2, types_pb2

from compiler_opt.base import urls
from compiler_opt.trace import records

_log = logging.getLogger(__name__)

# Each tag's values by step.
Curves = dict[str, dict[int, float]]


def read(folder: urls.Path) -> Curves:
    curves: Curves = {}
    for path in urls.children(folder):
        if not path.name.startswith("events.out.tfevents"):
            continue
        for payload in records.read(path):
            try:
                event = event_pb2.Event.FromString(payload)
            except (TypeError, message.DecodeError):  # Such as a record cut by a kill.
                _log.warning("%s is damaged; its curves stop short.", path)
                break
            _add(event, curves)
    return curves


def _add(event: event_pb2.Event, curves: Curves) -> None:
    if event.HasField("session_log"):  # A resumed run takes these steps again.
        for tag, points in curves.items():
            curves[tag] = {s: value for s, value in points.items() if s < event.step}
    for value in event.summary.value:
        if value.tensor.dtype == types_pb2.DT_FLOAT:
            stored = value.tensor.float_val or np.frombuffer(
                value.tensor.tensor_content, "<f4"
            )
            curves.setdefault(value.tag, {})[event.step] = float(stored[0])
