"""Gives policies without a pretrained encoder the budget of a run that had one.

    python -m scripts.train_on_corpus --root_dir=runs/policy --encoder=runs/encoder
    python -m benchmarks.encoder_worth runs/policy
    python -m benchmarks.policy_scores runs/policy{-none,-untrained,}

Each imitates the same traces, and is then fitted to the very trials that the run's
best policy was fitted to, in the same number of steps. So only the encoder differs,
and no luck in the trials sets them apart. The run's own policies chose those trials,
which may favour it.
"""

import json
import pathlib
import sys

from benchmarks import measuring
from compiler_opt.base import errors, files
from compiler_opt.policy import examples
from compiler_opt.runs import folders
from compiler_opt.runtime import export_files
from scripts import launching


def main(arguments: list[str]) -> None:
    if len(arguments) != 2:
        raise errors.UserError("name the folder of one run of train_on_corpus.")
    run = folders.PolicyFolder(pathlib.Path(arguments[1]).absolute())
    metadata = files.read_text(run.saved_policy / export_files.METADATA)
    rounds = range(1, json.loads(metadata)["round"] + 1)
    if not rounds:
        raise errors.UserError(f"no round of {run.root} beat its imitation.")
    trials = examples.join([examples.load(run.round_trials(n)) for n in rounds])
    for encoder in ("none", "untrained"):
        other = folders.PolicyFolder(run.root.with_name(f"{run.root.name}-{encoder}"))
        command = ["-m", "scripts.train_on_corpus", f"--root_dir={other.root}"]
        command += [f"--encoder={encoder}", "--gin_files=policy.gin"]
        command += [f"--gin_files={run.config}"]
        measuring.python(*command, "--gin_bindings=improvement.rounds=0")
        # A run takes the trials that it finds, as it does after a kill.
        if not other.excerpts.exists():
            other.excerpts.symlink_to(run.excerpts)
        files.write_json(other.round_trials(1).with_suffix(".json"), {})
        examples.save(trials, other.round_trials(1))
        output, _ = measuring.python(*command, "--gin_bindings=improvement.rounds=1")
        sys.stdout.write(output)


if __name__ == "__main__":
    launching.run(main)
