"""Stopping and resuming, in this process. An epoch has three steps."""

import errno
import json
import os
import shutil
import signal

import numpy as np
import pytest

from compiler_opt.pretraining import evaluation
from compiler_opt.training import step
from tests import helpers

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("sketched_exports")]
RECIPE = *helpers.TRAINED, *helpers.LEAN


@pytest.fixture
def root(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def train(root):
    def run(*bindings):
        flags = helpers.bind(*RECIPE, *bindings)
        return helpers.train(helpers.COMPACT, root, *flags)

    return run


@pytest.fixture
def finished(lean_run, root):
    return shutil.copytree(lean_run, root)


@pytest.fixture
def rig_losses(monkeypatch):
    """Makes these the next validation losses."""
    real, waiting = evaluation.Evaluator.__call__, []

    def rigged(self, watch):
        figures, scalars = real(self, watch)
        return figures | {"loss": waiting.pop(0)}, scalars

    monkeypatch.setattr(evaluation.Evaluator, "__call__", rigged)
    return waiting.extend


def steps(root):
    return [line["step"] for line in helpers.metrics(root)]


def exported_step(root, name):
    return json.loads((root / "encoder" / name / "metadata.json").read_text())["step"]


def test_each_limit_leaves_a_checkpoint_and_an_export_and_changes_nothing(
    train, root, lean_run, capsys
):
    for limit, expected in (
        ("max_seconds=1e-09", [1]),
        ("epochs_per_invocation=2", [3, 6]),
    ):
        assert train(f"train.{limit}") == 0
        assert (
            f"train.{limit.replace('=', ' = ')} is reached" in capsys.readouterr().err
        )
        assert steps(root) == expected
        assert helpers.weights(root)["step"] == expected[-1]
        assert exported_step(root, f"epoch{len(expected) - 1}") == expected[-1]
    assert train() == 0
    helpers.assert_same_run(root, lean_run)


def test_patience_a_plateau_and_a_target_follow_the_validation_loss(
    train, root, rig_losses, capsys
):
    rig_losses([2.0, 3.0, 2.0])
    recipe = "train.epochs=9", "plateau.patience=1"
    assert train(*recipe, "train.patience=2") == 0
    assert "train.patience = 2 is reached" in capsys.readouterr().err
    assert steps(root) == [3, 6, 9]
    assert exported_step(root, "best") == helpers.weights(root, "best.npz")["step"] == 3

    rig_losses([1.5, 1.0])
    assert train("train.epochs=9", "train.patience=None", "train.target_loss=1.2") == 0
    assert "train.target_loss = 1.2 is reached" in capsys.readouterr().err
    assert exported_step(root, "best") == 15
    rates = list(helpers.events(root / "train")["learning_rate"].values())
    assert rates == pytest.approx([5e-3] * 6 + [2.5e-3] * 3 + [1.25e-3] * 6)


def test_a_best_in_a_cut_epoch_gives_way_when_the_epoch_goes_on(
    train, root, rig_losses
):
    rig_losses([2.0, 1.0, 3.0, 2.0])
    assert train("train.max_steps=4") == 0
    assert steps(root) == [3, 4]
    assert exported_step(root, "epoch1") == exported_step(root, "best") == 4
    assert train("train.epochs=2", "train.max_steps=None") == 0
    assert exported_step(root, "best") == 3
    best = helpers.weights(root, "best.npz")
    assert best["step"] == json.loads((root / "findings.json").read_text())["step"] == 3
    assert (root / "encoder/best/model.tflite").read_bytes() == (
        root / "encoder/epoch0/model.tflite"
    ).read_bytes()


def test_a_change_of_course_is_applied_and_logged(train, finished):
    changes = "train.epochs=4", "train.learning_rate=0.002", "train.batch_size=32"
    assert train(*changes) == 0
    assert steps(finished) == [3, 6, 9, 14]
    rates = helpers.events(finished / "train")["learning_rate"]
    assert (rates[9], rates[10]) == pytest.approx((5e-3, 2e-3))
    log = (finished / "train.log").read_text()
    assert log.count("Changed:") == 3
    assert "train.batch_size was 64, and is now 32" in log
    assert "train.batch_size = 32" in (finished / "config.gin").read_text()


def test_a_damaged_checkpoint_falls_back_to_the_one_before(
    train, finished, lean_run, capsys
):
    newest = finished / "policy" / "step000000009.npz"
    newest.write_bytes(newest.read_bytes()[:-99])
    shutil.rmtree(finished / "encoder" / "best")
    assert train() == 0
    messages = capsys.readouterr().err
    assert f"warning: {newest} is damaged" in messages
    assert "Resuming at step 8" in messages
    helpers.assert_same_run(finished, lean_run)


def test_ctrl_c_saves_then_stops(train, finished, monkeypatch, capsys):
    """killing_test.py has SIGTERM, and resumes after it."""
    real = step.Step.__call__

    def signalled(self, *arguments):
        signal.raise_signal(signal.SIGINT)
        return real(self, *arguments)

    monkeypatch.setattr(step.Step, "__call__", signalled)
    # A shell ignores SIGINT in its background jobs.
    monkeypatch.setattr(signal, "getsignal", lambda number: signal.default_int_handler)
    assert train("train.epochs=4", "train.checkpoint_every_steps=99") == 130
    assert capsys.readouterr().err.splitlines()[-1].startswith("Stopped at step 10,")
    assert helpers.weights(finished)["step"] == 10


def test_a_full_disk_leaves_the_earlier_checkpoints_whole(
    train, finished, monkeypatch, capsys
):
    real = os.fsync

    def full(descriptor):
        if "step" in os.readlink(f"/proc/self/fd/{descriptor}").rpartition("/")[2]:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(descriptor)

    monkeypatch.setattr(os, "fsync", full)
    before = helpers.contents(finished / "policy")
    assert train("train.epochs=4") == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert "step000000010.npz: No space left on device. Check" in message
    assert helpers.contents(finished / "policy") == before
    assert message.removeprefix("error: ") in (finished / "train.log").read_text()


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("rate", ["1e37", "1e39"])
def test_divergence_touches_no_good_checkpoint(train, finished, capsys, rate):
    """At 1e37 the weights stay finite, and are saved before their loss is seen."""
    good = helpers.weights(finished), helpers.contents(finished / "encoder")
    assert train("train.epochs=4", f"train.learning_rate={rate}") == 1
    assert "diverged after step 10" in capsys.readouterr().err
    helpers.assert_same(helpers.weights(finished), good[0])
    assert helpers.contents(finished / "encoder") == good[1]
    if rate == "1e37":
        assert train("train.epochs=4", "train.learning_rate=5e-3") == 0
        assert np.isfinite(helpers.metrics(finished)[3]["eval"]["loss"])


def test_a_resume_needs_no_gin_flag_and_reads_results_in_bulk(finished, monkeypatch):
    """default.gin, which a new run would read, has another encoder."""
    saved = (finished / "config.gin").read_text()
    saved = saved.replace("train.epochs = 3", "train.epochs = 4")
    saved = saved.replace("train.batch_size = 64", "train.batch_size = 8")
    saved = saved.replace("every_steps = 2", "every_steps = 99")
    (finished / "config.gin").write_text(
        saved.replace("seconds = None", "seconds = 1e-9")
    )
    sizes, real = [], step.Step.read
    monkeypatch.setattr(
        step.Step, "read", lambda self, one: sizes.append(len(one)) or real(self, one)
    )
    flags = f"--trace={helpers.COMPACT}", f"--root_dir={finished}"
    assert helpers.command("train_semisupervised", *flags) == 0
    assert (finished / "config.gin").read_text() == saved
    assert sizes == [1, 16, 3]
    losses = helpers.events(finished / "train")["loss"]
    assert list(losses) == list(range(1, 30)) and len(set(losses.values())) == 29


def test_a_warm_start_stays_the_best_until_an_epoch_beats_it(
    root, lean_run, rig_losses, capsys
):
    rig_losses([2.0, 3.0, 2.0, 1.0])
    flags = (
        f"--warm_start={lean_run}",
        *helpers.bind("train.learning_rate=50", *helpers.LEAN),
    )
    assert (
        helpers.train(helpers.COMPACT, root, *flags, *helpers.bind("train.epochs=1"))
        == 0
    )
    said = capsys.readouterr().err
    assert "Before training: validation loss 2.000" in said
    assert "warning: no epoch beat the starting weights" in said
    assert exported_step(root, "best") == 0
    ours, theirs = (helpers.weights(run, "best.npz") for run in (root, lean_run))
    helpers.assert_same(ours["model/mlm/kernel"], theirs["model/mlm/kernel"])
    page = root / "page.html"
    assert helpers.command("report", f"--root_dir={root}", f"--output={page}") == 0
    assert "its warm start, which no epoch beat" in page.read_text()

    flags += (*helpers.bind("train.epochs=2"),)
    assert helpers.train(helpers.COMPACT, root, *flags) == 0
    said = capsys.readouterr().err
    assert "took the validation loss from 2.000 to 1.000" in said
    assert "warning: the best weights do worse than the starting ones in: " in said
    assert exported_step(root, "best") == 6
