"""From traces and corpora to a saved policy: train_policy, without its flags."""

import dataclasses
import logging
from collections.abc import Sequence

import keras

from compiler_opt.base import errors, files, hashing
from compiler_opt.data import selection, split
from compiler_opt.data import settings as data_settings
from compiler_opt.driver import excerpts
from compiler_opt.llvm import module
from compiler_opt.policy import (
    demonstrations,
    encoders,
    examples,
    exporting,
    imitation,
    improvement,
)
from compiler_opt.policy import journal as journal_lib
from compiler_opt.policy import model as model_lib
from compiler_opt.policy import rollouts as rollouts_lib
from compiler_opt.policy import settings as settings_lib
from compiler_opt.runs import folders
from compiler_opt.runtime import export_files, policy_files
from compiler_opt.trace import index
from compiler_opt.training import configuration, setup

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
    traces: setup.Traces,
    code: Code | None,
    log: folders.RunLog,
) -> journal_lib.State:
    """Starts or resumes a run, in a folder that this process has taken."""
    settings = settings_lib.load()
    if settings.policy.fine_tune and encoder == policy_files.NO_ENCODER:
        raise errors.UserError(
            "policy.fine_tune is True, and there is no encoder. Give --encoder."
        )
    fraction = data_settings.DataSettings().validation_fraction
    journal = journal_lib.Journal(folder)
    entries = index.build(traces.training, traces.skip_bad_records)
    parts = setup.split_traces(entries, traces, fraction)
    training, validation = _start(journal, encoder, parts, settings)
    folder.tidy()
    log.start(folder.log)

    start = (
        None
        if encoder == policy_files.NO_ENCODER
        else export_files.find(folder.start_encoder)
    )
    keras.utils.set_random_seed(settings.train.seed % 2**32)
    model = model_lib.Model(start, settings.policy)
    numbering = selection.choose_numbering(parts.training)
    exporter = exporting.Exporter(model, numbering, training)
    if not journal.state.imitated:
        _log.info(
            "Imitating %s decisions, and validating on %s (%s).",
            *(f"{len(training):,}", f"{len(validation or ()):,}", parts.description),
        )
        imitation.run(model, training, validation, settings.train, journal)
        exporter.export([folder.imitation_policy, folder.saved_policy], {"round": 0})
        journal.state.imitated = True
        journal.arrays = {imitation.BEST: journal.arrays[imitation.BEST]}
        journal.save()
    if code and settings.improvement.rounds:
        own, held_out = _prepare(code, folder, fraction)
        improver = improvement.Improver(
            model, exporter, code.rollouts, own, held_out, settings, journal
        )
        journal.fix(
            _in_force(settings)
            | {"--data_path": _identify(own), "--eval_data_path": _identify(held_out)}
        )
        improver.run()
    return journal.state


def _start(
    journal: journal_lib.Journal,
    encoder: str,
    parts: split.Split,
    settings: settings_lib.Settings,
) -> tuple[examples.Examples, examples.Examples | None]:
    """Reads what to imitate. Only if all is well does the folder become a run."""
    folder, limit = journal.folder, settings.policy.decisions_per_function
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
        journal.check(facts)
        if journal.state.imitated:  # Only the checks of exports need decisions now.
            return demonstrations.read(
                parts.training, export, limit, enough=limit
            ), None
        training = demonstrations.read(parts.training, export, limit)
        validation = None
        if parts.validation:
            validation = demonstrations.read(parts.validation, export, limit)
        if not folder.holds_run():
            with folder.starting():
                if export:
                    files.copy_folder(export.folder, folder.start_encoder)
                # Those stay open until improvement starts, perhaps in a later command.
                journal.fix(
                    {
                        n: v
                        for n, v in facts.items()
                        if not _is_of_improvement(n, settings)
                    }
                )
    return training, validation


def _in_force(settings: settings_lib.Settings) -> configuration.Settings:
    return configuration.in_force(vars(settings))


def _is_of_improvement(setting: str, settings: settings_lib.Settings) -> bool:
    objective = getattr(settings.improvement.objective, "__name__", None)
    return configuration.group_of(setting) in ("improvement", objective)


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
