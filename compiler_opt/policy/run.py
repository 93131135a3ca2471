"""From traces and corpora to a saved policy: train_policy, without its flags."""

import dataclasses
import logging
import math
from collections.abc import Sequence

import keras

from compiler_opt.base import errors, files, hashing
from compiler_opt.data import selection, split
from compiler_opt.data import settings as data_settings
from compiler_opt.driver import excerpts
from compiler_opt.llvm import module
from compiler_opt.policy import (
    batches,
    demonstrations,
    encoders,
    examples,
    exporting,
    fitting,
    improvement,
)
from compiler_opt.policy import model as model_lib
from compiler_opt.policy import rollouts as rollouts_lib
from compiler_opt.policy import settings as settings_lib
from compiler_opt.policy import stored as stored_lib
from compiler_opt.runs import config, events, folders, resuming
from compiler_opt.runtime import export_files, policy_files
from compiler_opt.trace import index
from compiler_opt.training import checkpoints, devices, loop, stopping

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Code:
    """What to improve on. Without `validation`, part of `training` is held out."""

    training: Sequence[module.Corpus]
    validation: Sequence[module.Corpus]
    rollouts: rollouts_lib.Rollouts


def train(
    folder: folders.PolicyFolder,
    encoder: str,
    traces: split.Traces,
    code: Code | None,
    log: folders.RunLog,
    started: float,
) -> checkpoints.State:
    """Starts or resumes a run, in a folder that this process has taken."""
    settings = settings_lib.load()
    if settings.policy.fine_tune and encoder == policy_files.NO_ENCODER:
        raise errors.UserError(
            "policy.fine_tune is True, and there is no encoder. Give --encoder."
        )
    fraction = data_settings.DataSettings().validation_fraction
    stored = stored_lib.Stored(folder)
    entries = index.build(traces.training, traces.skip_bad_records)
    parts = split.of_traces(entries, traces, fraction)
    if not parts.validation:
        settings.train.check_needs_no_validation(parts.description)
    imitates = not stopping.finished_by(settings.train, stored.state)
    training, validation = _start(stored, encoder, parts, settings, imitates)
    folder.tidy()
    log.start(folder.log)

    export = (
        None
        if encoder == policy_files.NO_ENCODER
        else export_files.find(folder.start_encoder)
    )
    keras.utils.set_random_seed(settings.train.seed % 2**32)
    model = model_lib.Model(export, settings.policy)
    numbering = selection.choose_numbering(parts.training)
    exporter = exporting.Exporter(model, numbering, training)
    validation_events = events.Writer(folder.validation_events)
    held_out = batches.View(validation) if validation else None
    task = fitting.Imitation(model, settings.train, held_out, validation_events)
    task.use(batches.View(training))
    keep = settings.train.keep_checkpoints
    start = stored.restore(task.step, keep)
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
        loop.Loop(task, settings.train, start, folder, started=started).run()
        _, start = checkpoints.newest(folder)

    state = start.state
    if not state.rounds:
        checkpoints.restore(folder.best_checkpoint, model)
    if state.exported_step != state.step:
        exporter.export([folder.imitation_policy, folder.saved_policy], {"round": 0})
        state.exported_step = state.step
        checkpoints.save(folder, start, keep)
    if (
        code
        and settings.improvement.rounds
        and stopping.finished_by(settings.train, state)
    ):
        if not state.rounds:
            start = dataclasses.replace(start, best=checkpoints.weights_of(model))
        own, held_out_code = _prepare(code, folder, fraction)
        improver = improvement.Improver(
            model=model,
            exporter=exporter,
            rollouts=code.rollouts,
            training=own,
            validation=held_out_code,
            settings=settings,
            folder=folder,
            start=start,
            validation_events=validation_events,
        )
        inputs = {
            "--data_path": _identify(own),
            "--eval_data_path": _identify(held_out_code),
        }
        stored.fix(_in_force(settings) | inputs)
        improver.run()
    return state


def _start(
    stored: stored_lib.Stored,
    encoder: str,
    parts: split.Split,
    settings: settings_lib.Settings,
    imitates: bool,
) -> tuple[examples.Examples, examples.Examples | None]:
    """Reads what to imitate. Only if all is well does the folder become a run."""
    folder, limit = stored.folder, settings.policy.decisions_per_function
    for entry in (*parts.training, *parts.validation):
        demonstrations.check(entry, parts.training[0])
    with files.scratch() as scratch:
        export = encoders.provide(
            encoder, parts.training, settings.train.seed, scratch / "new"
        )
        if export:
            selection.announce_numbering(parts.training, export.numbering)
        facts = _in_force(settings) | {
            "--trace": hashing.name([entry.digest for entry in parts.training]),
            "--eval_trace": hashing.name([entry.digest for entry in parts.validation]),
            "--encoder": encoders.identify(encoder, export),
        }
        changes = stored.check(facts)
        if imitates and stored.state.rounds:
            raise errors.UserError(
                f"{folder.root} has begun to improve on its imitation, so that "
                f"cannot go on: {resuming.some(changes, '; ')}. Undo that to resume "
                "it, or choose another --root_dir."
            )
        # Without imitation, only the checks of exports need decisions.
        enough = math.inf if imitates else limit
        training = demonstrations.read(parts.training, export, limit, enough)
        validation = None
        if parts.validation and imitates:
            validation = demonstrations.read(parts.validation, export, limit)
        if not stored.state.rounds:
            # These stay open until improvement starts, perhaps in a later command.
            facts = {
                n: v for n, v in facts.items() if not _is_of_improvement(n, settings)
            }
        if not folder.holds_run():
            with folder.starting():
                if export:
                    files.copy_folder(export.folder, folder.start_encoder)
                stored.fix(facts)
        elif changes or imitates or folder.version_1_checkpoint.exists():
            stored.fix(facts)
    for change in changes:
        _log.info("Changed: %s.", change)
    return training, validation


def _in_force(settings: settings_lib.Settings) -> config.Settings:
    return config.in_force({name: vars(one) for name, one in vars(settings).items()})


def _is_of_improvement(setting: str, settings: settings_lib.Settings) -> bool:
    objective = getattr(settings.improvement.objective, "__name__", None)
    return config.group_of(setting) in ("improvement", objective)


def _identify(some: rollouts_lib.Excerpts) -> str:
    return hashing.name([(e.module.name, list(e.default.values())) for e in some])


def _prepare(
    code: Code, folder: folders.PolicyFolder, fraction: float
) -> tuple[rollouts_lib.Excerpts, rollouts_lib.Excerpts]:
    def prepare(corpora: Sequence[module.Corpus]) -> list[excerpts.Excerpt]:
        compiler, workers = code.rollouts.compiler, code.rollouts.num_workers
        return excerpts.prepare(corpora, compiler, folder.excerpts, workers)

    found = prepare(code.training)
    if code.validation:
        return found, prepare(code.validation)
    training, validation, description = split.divide(
        found,
        fraction,
        size_of=lambda excerpt: len(excerpt.default),
        groups={
            "project": lambda excerpt: excerpt.project,
            "module": lambda e: split.source_of(e.project, e.module.name),
            "excerpt": lambda excerpt: (excerpt.module.name, *excerpt.default),
        },
    )
    if validation:
        _log.info("Of --data_path, %s.", description)
    else:
        _log.warning(
            "none of --data_path can be held out, so rounds are compared on the code "
            "that they learn from, which flatters them. Give --eval_data_path."
        )
    return training, validation or training
