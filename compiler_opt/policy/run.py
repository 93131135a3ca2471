"""From traces and corpora to a saved policy: train_policy, without its flags."""

import contextlib
import dataclasses
import logging
import math
import pathlib
from collections.abc import Sequence

import keras

from compiler_opt.base import errors, files, hashing, pretrained
from compiler_opt.data import selection, split
from compiler_opt.data import settings as data_settings
from compiler_opt.export import converting
from compiler_opt.export import exporter as encoder_exporter
from compiler_opt.policy import (
    batches,
    demonstrations,
    encoders,
    evictions,
    examples,
    exporting,
    fitting,
    improvement,
    time_limit,
    warm_start,
)
from compiler_opt.policy import code as code_lib
from compiler_opt.policy import model as model_lib
from compiler_opt.policy import settings as settings_lib
from compiler_opt.policy import stored as stored_lib
from compiler_opt.policy.ranges import fitting as range_fitting
from compiler_opt.policy.ranges import method as range_method
from compiler_opt.runs import config, events, folders, resuming
from compiler_opt.runtime import export_files, policy_files
from compiler_opt.trace import index
from compiler_opt.training import checkpoints, devices, loop, stopping

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Request:
    """What the user asked for. `started` is when, by time.monotonic."""

    encoder: str
    warm_start: policy_files.SavedPolicy | None
    traces: split.Traces
    code: code_lib.Code | None
    started: float


def train(
    folder: folders.PolicyFolder, request: Request, log: folders.RunLog
) -> checkpoints.State:
    """Starts or resumes a run, in a folder that this process has taken."""
    run = _Run(folder, request, log)
    return run.of_ranges() if run.settings.ranges else run.of_evictions()


def _needs_export(policy: pathlib.Path) -> bool:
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


class _Run:
    def __init__(
        self, folder: folders.PolicyFolder, request: Request, log: folders.RunLog
    ) -> None:
        self.settings = settings = settings_lib.load()
        if settings.policy.fine_tune and request.encoder == policy_files.NO_ENCODER:
            raise errors.UserError(
                "policy.fine_tune is True, and there is no encoder. Give --encoder."
            )
        self._folder, self._request, self._log = folder, request, log
        self._fraction = data_settings.DataSettings().validation_fraction
        self._stored = stored_lib.Stored(folder)
        self._limit = time_limit.TimeLimit(
            settings.improvement.max_seconds,
            spent=sum(record["seconds"] for record in self._stored.state.rounds),
        )
        self._events = events.Writer(folder.validation_events)
        self._keep = settings.train.keep_checkpoints

    def of_ranges(self) -> checkpoints.State:
        request, settings, folder = self._request, self.settings, self._folder
        if not request.code and not request.warm_start and not folder.holds_run():
            raise errors.UserError(
                "a range policy learns only from trials in the compiler. Give "
                "--data_path, the code to make them in."
            )
        entries: Sequence[index.Entry] = []
        if request.encoder == policy_files.UNTRAINED_ENCODER:
            entries = self._entries("an untrained encoder takes its vocabulary from")
        elif request.traces.training:
            _log.info("A range policy imitates nothing, so --trace is not read.")
        with files.scratch() as scratch:
            export = self._provide(entries, scratch / "new")
            facts = self._facts(export)
            self._check_warm_start(export)
            self._begin(facts, export, self._stored.check(facts), must_fix=False)
        model = range_fitting.Model(self._encoder(), settings)
        method = range_method.Method(model, settings, folder.round_trials(1))
        start = self._restore(method.task, model.network)
        if _needs_export(folder.saved_policy):
            if start.state.rounds:
                improvement.export_best_again(method, settings, folder, start)
            else:
                method.export([folder.saved_policy], {"round": 0})
        if prepared := self._prepare():
            self._improve(method, start, prepared)
        return start.state

    def of_evictions(self) -> checkpoints.State:
        request, settings, folder = self._request, self.settings, self._folder
        entries = self._entries("an eviction policy imitates")
        parts = split.of_traces(entries, request.traces, self._fraction)
        if not parts.validation:
            settings.train.check_needs_no_validation(parts.description)
        imitates = not self._has_imitated(self._stored.state)
        training, validation = self._read(parts, imitates)
        model = model_lib.Model(self._encoder(), settings.policy)
        numbering = selection.choose_numbering(parts.training)
        logits = settings.policy.exports_logits
        exporter = exporting.Exporter(model, numbering, training, logits)
        held_out = batches.View(validation) if validation else None
        task = fitting.Imitation(model, settings.train, held_out, self._events)
        task.use(batches.View(training))
        start = self._restore(task, model.network)
        prepared = self._prepare()
        if imitates:
            if start.state.step:
                _log.info("Resuming at step %d.", start.state.step)
            _log.info(
                "Imitating %s decisions on %s, and validating on %s (%s).",
                f"{len(training):,}",
                devices.local(1).name,
                f"{len(validation or ()):,}",
                parts.description,
            )
            loop.Loop(
                task, settings.train, start, folder, started=request.started
            ).run()
            _, start = checkpoints.newest(folder)

        state = start.state
        if state.rounds:
            self._mend(model, exporter, start)
        else:
            if state.step:
                checkpoints.restore(folder.best_checkpoint, model)
            both = [folder.imitation_policy, folder.saved_policy]
            if state.exported_step != state.step or any(map(_needs_export, both)):
                exporter.export(both, {"round": 0})
                state.exported_step = state.step
                checkpoints.save(folder, start, self._keep)
        if prepared and self._has_imitated(state):
            self._improve(evictions.Method(model, exporter, settings), start, prepared)
        return state

    def _mend(
        self,
        model: model_lib.Model,
        exporter: exporting.Exporter,
        start: checkpoints.Checkpoint,
    ) -> None:
        folder = self._folder
        if _needs_export(folder.saved_policy):
            method = evictions.Method(model, exporter, self.settings)
            improvement.export_best_again(method, self.settings, folder, start)
        # It is only for comparison, so a user may have removed it.
        if folder.imitation_policy.exists() and _needs_export(folder.imitation_policy):
            weights = checkpoints.weights_of(model)
            checkpoints.set_weights(model, start.best)
            exporter.export([folder.imitation_policy], {"round": 0})
            checkpoints.set_weights(model, weights)

    def _entries(self, who: str) -> list[index.Entry]:
        traces = self._request.traces
        if not traces.training:
            raise errors.UserError(f"{who} traces. Give --trace.")
        return index.build(traces.training, traces.skip_bad_records)

    def _has_imitated(self, state: checkpoints.State) -> bool:
        """To imitate the heuristic would undo what a warm start has learned."""
        is_warm = self._request.warm_start or self._stored.is_warm
        return bool(is_warm or stopping.finished_by(self.settings.train, state))

    def _provide(
        self, entries: Sequence[index.Entry], scratch: pathlib.Path
    ) -> export_files.Export | None:
        choice, code = self._request.encoder, self._request.code
        if pretrained.is_meant(choice) and self._began_with_an_earlier_pretrained():
            choice = str(self._folder.start_encoder)
        elif entries:
            choice = pretrained.encoder(choice, lambda: entries[0].numbering.target)
        elif code:
            choice = pretrained.encoder(choice, code.target)
        export = encoders.provide(choice, entries, self.settings.train.seed, scratch)
        if export and entries:
            selection.announce_numbering(entries, export.numbering)
        return export

    def _began_with_an_earlier_pretrained(self) -> bool:
        """The command that started such a run must still resume it."""
        return self._stored.encoder in pretrained.EARLIER_ENCODERS

    def _facts(self, export: export_files.Export | None) -> config.Settings:
        facts = self._in_force()
        facts[stored_lib.ENCODER] = encoders.identify(self._request.encoder, export)
        if source := self._request.warm_start:
            facts[stored_lib.WARM_START] = hashing.name(source.checksums)
        elif not self._stored.is_warm:
            facts[stored_lib.WARM_START] = None
        return facts

    def _in_force(self) -> config.Settings:
        groups = vars(self.settings).items()
        return config.in_force({name: vars(one) for name, one in groups if one})

    def _check_warm_start(self, export: export_files.Export | None) -> None:
        if source := self._request.warm_start:
            warm_start.check(source, self.settings, export)

    def _read(
        self, parts: split.Split, imitates: bool
    ) -> tuple[examples.Examples, examples.Examples | None]:
        """Reads what to imitate. Only if all is well does the folder become a run."""
        limit, stored = self.settings.policy.decisions_per_function, self._stored
        for entry in (*parts.training, *parts.validation):
            demonstrations.check(entry, parts.training[0])
        with files.scratch() as scratch:
            export = self._provide(parts.training, scratch / "new")
            facts = self._facts(export) | {
                flag: hashing.name([entry.digest for entry in entries])
                for flag, entries in (
                    ("--trace", parts.training),
                    ("--eval_trace", parts.validation),
                )
            }
            self._check_warm_start(export)
            changes = stored.check(facts)
            if imitates and stored.state.rounds:
                raise errors.UserError(
                    f"{stored.folder.root} has begun to improve on its imitation, so "
                    f"that cannot go on: {resuming.some(changes, '; ')}. Undo that to "
                    "resume it, or choose another --root_dir."
                )
            # Without imitation, only the checks of exports need decisions.
            enough = math.inf if imitates else limit
            training = demonstrations.read(parts.training, export, limit, enough)
            validation = None
            if parts.validation and imitates:
                validation = demonstrations.read(parts.validation, export, limit)
            self._begin(facts, export, changes, must_fix=imitates)
        return training, validation

    def _begin(
        self,
        facts: config.Settings,
        export: export_files.Export | None,
        changes: Sequence[str],
        must_fix: bool,
    ) -> None:
        folder, stored = self._folder, self._stored
        if not stored.state.rounds:
            # These stay open until improvement starts, perhaps in a later command.
            objective = getattr(self.settings.improvement.objective, "__name__", None)
            groups = "improvement", objective
            facts = {n: v for n, v in facts.items() if config.group_of(n) not in groups}
        if not folder.holds_run():
            with folder.starting():
                if export:
                    files.copy_folder(export.folder, folder.start_encoder)
                stored.fix(facts)
        elif changes or must_fix or folder.version_1_checkpoint.exists():
            stored.fix(facts)
        for change in changes:
            _log.info("Changed: %s.", change)
        folder.tidy()
        self._log.start(folder.log)
        keras.utils.set_random_seed(self.settings.train.seed % 2**32)

    def _encoder(self) -> export_files.Export | None:
        if self._request.encoder == policy_files.NO_ENCODER:
            return None
        return export_files.find(self._folder.start_encoder)

    def _restore(
        self, task: loop.Task, network: keras.layers.Layer
    ) -> checkpoints.Checkpoint:
        if self._stored.is_warm and not checkpoints.periodic(self._folder):
            if not (source := self._request.warm_start):
                raise errors.UserError(
                    f"{self._folder.root} was stopped before it took the weights of "
                    "its warm start. Give the same --warm_start again."
                )
            network.set_weights(warm_start.weights(source))
            _log.info("Starting from the weights of %s.", source.folder)
        return self._stored.restore(task.step, self._keep)

    def _prepare(self) -> code_lib.Prepared | None:
        """Returns nothing without code to improve on, or without the time."""
        code, chosen = self._request.code, self.settings.improvement
        if code and chosen.rounds:
            with self._limit.running():
                found = code.prepare(self._folder, self._fraction, chosen.is_of_cost)
                if not self._stored.state.rounds:
                    found.warn_if_small(self._stored.is_warm)
                return found
        return None

    def _improve(
        self,
        method: improvement.Method,
        start: checkpoints.Checkpoint,
        prepared: code_lib.Prepared,
    ) -> None:
        if not start.state.rounds:
            weights = checkpoints.weights_of(method.task.step.model)
            start = dataclasses.replace(start, best=weights)
        improver = improvement.Improver(
            method=method,
            rollouts=prepared.rollouts,
            training=prepared.training,
            validation=prepared.validation,
            settings=self.settings,
            folder=self._folder,
            start=start,
            validation_events=self._events,
        )
        self._stored.fix(self._in_force() | prepared.identities())
        with self._limit.running():
            improver.run(self._limit.deadline)
