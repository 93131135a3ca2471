"""Real processes and real signals. tests/resume_soak.py is the long version."""

import signal
import time

import pytest

from tests import forking, helpers, resume_soak

RECIPE = helpers.bind(
    *helpers.LEAN,
    "train.epochs=2",
    "train.checkpoint_every_steps=2",
    "train.batch_size=16",
    "data.validation_fraction=0",
    "data.shuffle_buffer=50",
    "train.schedule=@warmup_cosine",
)


class Soak(resume_soak.Soak):
    def start(self, root):
        words = "train_semisupervised", *self.arguments, f"--root_dir={root}"
        return forking.Command(words, self.scratch / "output")


@pytest.mark.slow
def test_a_run_that_is_killed_ends_as_one_that_never_was(tmp_path, capsys):
    assert helpers.train(helpers.COMPACT, tmp_path / "alone", *RECIPE) == 0
    soak = Soak(
        ["--gin_files=tiny.gin", f"--trace={helpers.COMPACT}", *RECIPE], tmp_path
    )
    root = tmp_path / "killed"
    steps = [soak.kill(root, moment) for moment in ("checkpoint", "export")]
    assert 0 < steps[0] < steps[1]

    with soak.start(root) as process:
        while "Resuming" not in (tmp_path / "output").read_text():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGSTOP)
        try:
            assert helpers.train(helpers.COMPACT, root, *RECIPE) == 1
        finally:
            process.send_signal(signal.SIGTERM)
            process.send_signal(signal.SIGCONT)
    assert "another process is training" in capsys.readouterr().err
    assert process.returncode == 128 + signal.SIGTERM
    assert "which is saved" in (tmp_path / "output").read_text().splitlines()[-1]

    assert helpers.train(helpers.COMPACT, root, *RECIPE) == 0
    helpers.assert_same_run(root, tmp_path / "alone")
