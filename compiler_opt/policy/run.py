"""Starts or resumes a run of train_policy, of either kind."""

import contextlib
import dataclasses
import logging
import pathlib
from collections.abc import Callable, Iterator, Mapping, Sequence

import keras

from compiler_opt.base import errors, files, hashing, older
from compiler_opt.data import selection, split
from compiler_opt.data import settings as data_settings
from compiler_opt.export import converting
from compiler_opt.export import exporter as encoder_exporter
from compiler_opt.formats import export_files, policy_files, pretrained
from compiler_opt.policy import code as code_lib
from compiler_opt.policy import improvement, starting
from compiler_opt.policy import settings as settings_lib
from compiler_opt.policy import stored as stored_lib
from compiler_opt.runs import config, events, folders, resuming
from compiler_opt.trace import index
from compiler_opt.training import checkpoints, loop

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class PolicyRequest:
    """What the user asked for. `started` is when, by time.monotonic."""

    encoder: str
    warm_start: policy_files.SavedPolicy | None
    traces: split.Traces
    code: code_lib.Code | None
    started: float


def needs_export(policy: pathlib.Path) -> bool:
    if not policy.exists():
        return True
    with contextlib.suppress(errors.UserError):
        encoder = policy_files.find(policy).encoder
        if (
            (policy / export_files.METADATA).exists()
            and converting.load_saved_model(policy) is not None
            and (not encoder or encoder_exporter.is_whole(encoder.folder))
        ):
            return False
    _log.warning("%s is damaged, so it is exported again.", policy)
    return True


class PolicyRun:
    """The steps that both kinds take, in a folder that this process has taken."""

    def __init__(
        self, folder: folders.PolicyFolder, request: PolicyRequest, log: folders.RunLog
    ) -> None:
        self.settings = settings = settings_lib.load()
        if settings.policy.fine_tune and request.encoder == policy_files.NO_ENCODER:
            raise errors.UserError(
                "policy.fine_tune is True, and there is no encoder. Give --encoder."
            )
        self.folder, self.request, self._log = folder, request, log
        self.fraction = data_settings.DataSettings().validation_fraction
        self.stored = stored_lib.Stored(folder)
        self.events = events.Writer(folder.validation_events)
        self._limit = improvement.TimeLimit(
            settings.improvement.max_seconds,
            spent=sum(record["seconds"] for record in self.stored.state.rounds),
        )

    def entries(self, who: str) -> list[index.Entry]:
        """`who` needs the traces, and starts the message if there are none."""
        traces = self.request.traces
        if not traces.training:
            raise errors.UserError(f"{who} traces. Give --trace.")
        return self._decisions_in(traces.training)

    def validation_entries(self) -> list[index.Entry]:
        patterns = self.request.traces.validation
        return self._decisions_in(patterns) if patterns else []

    def _decisions_in(self, patterns: Sequence[str]) -> list[index.Entry]:
        traces = self.request.traces
        return index.build(patterns, traces.skip_bad_records, False, traces.pool)

    @contextlib.contextmanager
    def beginning(
        self,
        entries: Sequence[index.Entry],
        new_network: Callable[[int], keras.layers.Layer],
        inputs: Mapping[str, object],
        is_learning: bool = False,
    ) -> Iterator[tuple[export_files.Export | None, list[str]]]:
        """Checks the request. The folder becomes a run only if the body succeeds.

        Args:
            entries: The traces that the encoder must suit.
            new_network: Makes this kind's network, given the size of an encoding.
            inputs: Hashes of what else a resume must share, by flag.
            is_learning: Whether the settings are to be stored even if none has changed.

        Yields:
            The encoder, if there is one, and the changes of settings that are accepted.
        """
        folder, stored, source = self.folder, self.stored, self.request.warm_start
        with files.scratch() as scratch:
            export = self._provide(entries, scratch / "new")
            facts = {**self._in_force(), **inputs}
            facts[stored_lib.ENCODER] = starting.identify_encoder(
                self.request.encoder, export
            )
            if source:
                starting.check_warm_start(source, self.settings, export, new_network)
                facts[stored_lib.WARM_START] = hashing.name(source.checksums)
            elif not stored.is_warm:
                facts[stored_lib.WARM_START] = None
            changes = resuming.check(folder.root, stored.fixed, facts)
            yield export, changes
            if not stored.state.rounds:
                # These stay open until improvement starts, perhaps in a later command.
                objective = self.settings.improvement.objective
                open_ = "improvement", getattr(objective, "__name__", None)
                facts = {
                    n: v for n, v in facts.items() if config.group_of(n) not in open_
                }
            if not folder.holds_run():
                with folder.starting():
                    if export:
                        files.copy_folder(export.folder, folder.start_encoder)
                    stored.fix(facts)
            elif changes or is_learning or folder.version_1_checkpoint.exists():
                stored.fix(facts)
        for change in changes:
            _log.info("Changed: %s.", change)
        folder.tidy()
        self._log.start(folder.log)
        keras.utils.set_random_seed(self.settings.train.seed % 2**32)

    def encoder(self) -> export_files.Export | None:
        """Returns the run's own copy, once it has begun."""
        if self.request.encoder == policy_files.NO_ENCODER:
            return None
        return export_files.find(self.folder.start_encoder)

    def restore(
        self, task: loop.Task, network: keras.layers.Layer
    ) -> checkpoints.Checkpoint:
        if self.stored.is_warm and not checkpoints.periodic(self.folder):
            if not (source := self.request.warm_start):
                raise errors.UserError(
                    f"{self.folder.root} was stopped before it took the weights of "
                    "its warm start. Give the same --warm_start again."
                )
            network.set_weights(starting.weights(source))
            _log.info("Starting from the weights of %s.", source.folder)
        return self.stored.restore(task.step, self.settings.train.keep_checkpoints)

    def prepare(self) -> code_lib.Prepared | None:
        """Returns nothing without code to improve on, or without the time."""
        code, chosen = self.request.code, self.settings.improvement
        if code and chosen.rounds:
            with self._limit.running():
                found = code.prepare(
                    self.folder, self.fraction, chosen.is_of_cost, self.stored.fixed
                )
                if not self.stored.state.rounds:
                    found.warn_if_small(self.stored.is_warm)
                return found
        return None

    def improve(
        self,
        method: improvement.Method,
        start: checkpoints.Checkpoint,
        prepared: code_lib.Prepared,
    ) -> None:
        if not start.state.rounds:
            weights = checkpoints.weights_of(method.task.step.model)
            start = dataclasses.replace(start, best=weights)
        improver = improvement.Improver(
            method, prepared, self.settings, self.folder, start, self.events
        )
        self.stored.fix(self._in_force() | prepared.identities())
        with self._limit.running():
            improver.run(self._limit.deadline)

    def _provide(
        self, entries: Sequence[index.Entry], scratch: pathlib.Path
    ) -> export_files.Export | None:
        choice, code = self.request.encoder, self.request.code
        # The command that started a run on an earlier release's must still resume it.
        its_own = self.stored.fixed.get(stored_lib.ENCODER)
        if pretrained.is_meant(choice) and its_own in older.PRETRAINED_ENCODERS:
            choice = str(self.folder.start_encoder)
        elif entries:
            choice = pretrained.encoder(choice, lambda: entries[0].numbering.target)
        elif code:
            choice = pretrained.encoder(choice, code.target)
        export = starting.encoder(choice, entries, self.settings.train.seed, scratch)
        if export and entries:
            selection.check_numbering(entries, export.numbering)
        return export

    def _in_force(self) -> config.Settings:
        groups = vars(self.settings).items()
        return config.in_force({name: vars(one) for name, one in groups if one})
