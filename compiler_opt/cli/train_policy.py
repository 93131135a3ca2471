"""Trains an eviction policy: it imitates traces, then improves in the compiler."""

import signal
import time

from absl import flags

from compiler_opt.base import errors, files
from compiler_opt.cli import corpus_flags, shared
from compiler_opt.runs import folders
from compiler_opt.runtime import export_files, policy_files


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "encoder",
        policy_files.NO_ENCODER,
        "The encoder that the policy reads: an export or its run's folder, or the "
        "word pretrained, untrained or none, which is the default.",
        flag_values=values,
    )
    flags.register_validator("encoder", bool, "give a folder, or none", values)
    shared.define_traces(values, "trace", "The traces to imitate")
    shared.define_eval_trace(values)
    shared.define_folder(
        values, "root_dir", "The run's folder: a new one, or one to resume."
    )
    shared.define_gin(values, "policy.gin")
    corpus_flags.define(values, several=True, required=False)
    flags.DEFINE_multi_string(
        "eval_data_path",
        [],
        "The projects that choose the best policy. Without it, about a tenth of "
        "--data_path is held out.",
        flag_values=values,
    )


def run(values: flags.FlagValues) -> None:
    if values.eval_data_path and not values.data_path:
        raise flags.Error("--eval_data_path needs --data_path, the code to improve on.")
    started = time.monotonic()
    folder = folders.PolicyFolder(files.local_path(values.root_dir))
    if values.encoder not in (policy_files.NO_ENCODER, policy_files.UNTRAINED_ENCODER):
        export_files.named(values.encoder)
    with folder.taken(), folders.recording() as log:
        training = corpus_flags.load_corpora(values, values.data_path or [])
        validation = corpus_flags.load_corpora(values, values.eval_data_path)
        compiler = corpus_flags.find_compiler(values) if training else None
        shared.start_tensorflow()
        from compiler_opt.data import split
        from compiler_opt.policy import improvement, rollouts
        from compiler_opt.policy import run as run_lib
        from compiler_opt.training import devices

        devices.warn_of_idle_gpus()
        saved = shared.saved_config(values, folder)
        shared.parse_gin(values, inherited=saved, resumes=bool(saved))
        code = None
        if compiler:
            runner = rollouts.Rollouts(compiler, corpus_flags.num_workers(values))
            code = run_lib.Code(training, validation, runner)
        traces = split.Traces(values.trace, values.eval_trace, values.skip_bad_records)
        try:
            state = run_lib.train(folder, values.encoder, traces, code, log, started)
        except KeyboardInterrupt:
            raise errors.StoppedError(
                "Stopped. The same command resumes the run.", signal.SIGINT
            ) from None
    if state.rounds:
        best = improvement.best_round(state.rounds)
        ratio = best["eval"]["score_ratio_geomean"]
        print(
            f"The policy is {folder.saved_policy}, from round {best['round']}. On the "
            f"validation code it scores {ratio:.4f} times "
            "the default; evaluate_policy on other code gives an unbiased result."
        )
    else:
        print(
            f"The policy is {folder.saved_policy}. It only imitates the traces; "
            "--data_path improves it."
        )
    shared.say_how_to_see_curves(folder.root)
