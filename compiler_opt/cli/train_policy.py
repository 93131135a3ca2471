"""Trains an allocation policy on what its choices cost in the compiler."""

import signal
import time
import typing

from compiler_opt.base import errors, files
from compiler_opt.cli import cluster_flags, corpus_flags, options, shared
from compiler_opt.formats import export_files, policy_files
from compiler_opt.runs import folders

if typing.TYPE_CHECKING:
    from compiler_opt.training import checkpoints


def define_flags(flags: options.Options) -> None:
    flags.text(
        "encoder",
        "The encoder that the policy reads: an export or its run's folder, or the "
        "word pretrained, untrained or none. The default is none, or the one that "
        "--warm_start reads.",
        policy_files.NO_ENCODER,
    )
    flags.check("encoder", bool, "give a folder, or none")
    flags.text(
        "warm_start",
        "A policy, its run, or the word pretrained, whose weights a new run starts "
        "from. The run is then of the same kind.",
    )
    flags.check("warm_start", lambda text: text != "", "give a folder")
    shared.define_traces(
        flags, "trace", "The traces that an eviction policy imitates", required=False
    )
    shared.define_training(flags, "policy.gin")
    corpus_flags.define(flags, several=True, required=False)
    cluster_flags.define(flags, "compile, make the trials and check the traces")
    flags.texts(
        "eval_data_path",
        "The projects that choose the best policy. Without it, about a tenth of "
        "--data_path is held out.",
    )


def run(values: options.Values) -> None:
    if values.eval_data_path and not values.data_path:
        raise options.UsageError(
            "--eval_data_path needs --data_path, the code to improve on."
        )
    started = time.monotonic()
    folder = folders.PolicyFolder(files.local_path(values.root_dir))
    source = policy_files.named(values.warm_start) if values.warm_start else None
    encoder = values.encoder
    if source and source.encoder and not values["encoder"].present:
        encoder = str(source.encoder.folder)
    if encoder not in (policy_files.NO_ENCODER, policy_files.UNTRAINED_ENCODER):
        export_files.named(encoder)
    if source and source.acts_on == policy_files.RANGES:
        values.set_default("gin_files", ["ranges.gin"])
    pool = cluster_flags.pool(values)
    with folder.taken(), folders.recording() as log:
        # A run's split and its trials follow from these names, so they never change.
        training, validation = (
            corpus_flags.load_corpora(values, paths, by_folder=True)
            for paths in (values.data_path, values.eval_data_path)
        )
        compiler = corpus_flags.find_compiler(values) if training else None
        shared.start_tensorflow()
        from compiler_opt.data import split
        from compiler_opt.policy import code as code_lib
        from compiler_opt.policy import rollouts
        from compiler_opt.policy import run as run_lib
        from compiler_opt.policy.evictions import method as evictions
        from compiler_opt.policy.ranges import method as ranges
        from compiler_opt.runs import config
        from compiler_opt.training import devices

        devices.warn_of_idle_gpus()
        saved = config.to_resume(folder) if folder.holds_run() else ""
        shared.parse_gin(values, saved=saved)
        code = None
        if compiler:
            runner = rollouts.Rollouts(compiler, pool)
            code = code_lib.Code(training, validation, runner)
        traces = split.Traces(
            values.trace, values.eval_trace, values.skip_bad_records, pool
        )
        request = run_lib.PolicyRequest(encoder, source, traces, code, started)
        try:
            run = run_lib.PolicyRun(folder, request, log)
            state = (ranges if run.settings.ranges else evictions).train(run)
        except KeyboardInterrupt:
            raise errors.StoppedError(
                "Stopped. The same command resumes the run.", signal.SIGINT
            ) from None
    print(f"The policy is {folder.saved_policy}{_outcome(state, bool(code))}")
    shared.say_how_to_see_curves(folder.root)


def _outcome(state: "checkpoints.State", has_code: bool) -> str:
    from compiler_opt.policy import improvement

    if not state.rounds:
        so_far = "It only imitates the traces" if state.step else "It is as it started"
        remedy = "no round has ended" if has_code else "--data_path improves it"
        return f". {so_far}; {remedy}."
    best = improvement.best_round(state.rounds)
    measure, ratio = improvement.measure_of(best)
    return (
        f", from round {best['round']}. On the validation code its {measure} is "
        f"{ratio:.4f} times the default's; evaluate_policy on other code gives an "
        "unbiased result."
    )
