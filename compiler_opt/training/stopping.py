"""When a run stops: at a limit, or at a signal once its work is saved."""

import contextlib
import enum
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator

from compiler_opt.schema import metric_tables
from compiler_opt.training import checkpoints, schedules
from compiler_opt.training import settings as settings_lib

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Tools such as timeout send one signal twice, to the process and to its group.
_ECHO_SECONDS = 1
# In AUC or R squared. Fine-tuning goes on while each epoch adds this much.
_LEAST_GAIN = 0.005


class Limit(enum.Enum):
    """Each is named after its setting."""

    EPOCHS = "epochs"
    STEPS = "max_steps"
    TARGET = "target_loss"
    PATIENCE = "patience"
    NO_GAIN = "full_run"
    INVOCATION = "epochs_per_invocation"
    TIME = "max_seconds"


class Limits:
    """The limits of one invocation."""

    def __init__(
        self,
        settings: settings_lib.TrainSettings,
        examples: int,
        batch_size: int,
        first: checkpoints.State,
        started: float | None,
        stops_early: bool = False,
    ) -> None:
        """`first` is where it began, and `started` when, by time.monotonic.

        One that `stops_early` ends when an epoch gains little for the labels.
        """
        self._settings, self._stops_early = settings, stops_early
        self._batch_size = batch_size
        self._steps_per_epoch = math.ceil(examples / batch_size)
        self._first_step, self._first_epoch = first.step, first.epoch
        self._started = started or time.monotonic()

    def is_out_of_time(self, state: checkpoints.State) -> bool:
        """Allows one step, so that even a slow start makes progress."""
        limit = self._settings.max_seconds or math.inf
        return (
            state.step > self._first_step and time.monotonic() - self._started > limit
        )

    def reached(self, state: checkpoints.State, out_of_time: bool) -> Limit | None:
        settings, loss = self._settings, state.best_loss
        epochs_now = state.epoch - self._first_epoch
        target = -1 if settings.target_loss is None else settings.target_loss
        limits = {
            Limit.EPOCHS: state.epoch >= settings.epochs,
            Limit.STEPS: state.step >= (settings.max_steps or math.inf),
            # A warm start may meet the target at once, but has no export yet.
            Limit.TARGET: loss is not None and loss <= target and state.step > 0,
            Limit.PATIENCE: state.epochs_since_best >= (settings.patience or math.inf),
            Limit.NO_GAIN: self._stops_early and _has_levelled_off(state),
            Limit.INVOCATION: epochs_now
            >= (settings.epochs_per_invocation or math.inf),
            Limit.TIME: out_of_time,
        }
        return next((limit for limit, holds in limits.items() if holds), None)

    def clock(self, state: checkpoints.State) -> schedules.Clock:
        """Depends on the state alone, so that a resumed run reads the same."""
        settings, per_epoch = self._settings, self._steps_per_epoch
        done = state.epoch * per_epoch + state.position // self._batch_size
        left = settings.epochs * per_epoch - done
        if settings.max_steps:
            left = min(left, settings.max_steps - state.step)
        return schedules.Clock(
            step=state.step,
            epoch=done / per_epoch,
            total_steps=state.step + left,
            total_epochs=(done + left) / per_epoch,
            steps_per_epoch=per_epoch,
        )


def _has_levelled_off(state: checkpoints.State) -> bool:
    """Tells whether the last epoch after a warm start gained little for the labels."""
    if not state.start or "labels_score" not in state.start["eval"] or not state.lines:
        return False
    *earlier, last = (line["eval"] for line in (state.start, *state.lines))
    return min(metric_tables.gain(last, metrics) for metrics in earlier) < _LEAST_GAIN


def finished_by(
    settings: settings_lib.TrainSettings,
    state: checkpoints.State,
    stops_early: bool = False,
) -> Limit | None:
    """Returns the limit that leaves a new invocation nothing to do, if any."""
    if state.reported_step < state.step:
        return None
    return Limits(settings, 1, 1, state, None, stops_early).reached(
        state, out_of_time=False
    )


def explain(settings: settings_lib.TrainSettings, limit: Limit) -> str:
    if limit is Limit.NO_GAIN:
        return "the held-out labels gain no more from fine-tuning."
    again = limit in (Limit.INVOCATION, Limit.TIME)
    remedy = "The same command goes on" if again else "Change it to go on"
    return (
        f"train.{limit.value} = {getattr(settings, limit.value)} is reached. {remedy}."
    )


@contextlib.contextmanager
def signals_handled_by(
    handler: Callable[..., None] | signal.Handlers,
) -> Iterator[None]:
    """Sets the handler of Ctrl-C, SIGTERM and SIGHUP, unless they are ignored."""
    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in _STOPPING:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                before[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)


class StopRequest:
    """A handler that notes the first signal. A second Ctrl-C interrupts at once.

    Attributes:
        number: The signal, or 0.
    """

    def __init__(self) -> None:
        self.number = 0
        self._time = 0.0

    def __call__(self, number: int, frame: object) -> None:
        if not self.number:
            self.number, self._time = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._time > _ECHO_SECONDS:
            raise KeyboardInterrupt
