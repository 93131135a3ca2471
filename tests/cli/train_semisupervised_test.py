import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing import event_accumulator
from tensorboard.plugins.hparams import metadata

from tests import helpers

EXPORTED = {
    "saved_model.pb",
    "model.tflite",
    "columns.tflite",
    "output_spec.json",
    "metadata.json",
}


def test_the_run_folder(trained):
    root, _ = trained
    lines = helpers.metrics(root)
    assert [(line["epoch"], line["step"]) for line in lines] == [(0, 3), (1, 6), (2, 9)]
    assert lines[2]["train"]["loss"] < lines[0]["train"]["loss"]
    assert all(
        line["decisions_per_second"] > 0 and line["eval"]["loss"] > 0 for line in lines
    )
    exports = {
        path.name: {p.name for p in path.iterdir()}
        for path in (root / "encoder").iterdir()
    }
    assert set(exports) == {"epoch0", "epoch1", "epoch2", "best"}
    assert all(names >= EXPORTED for names in exports.values())
    assert (
        len({(root / f"encoder/epoch{n}/model.tflite").read_bytes() for n in range(3)})
        == 3
    )
    assert sorted(path.name for path in (root / "policy").iterdir()) == [
        "best.npz",
        *(f"step00000000{step}.npz" for step in (6, 8, 9)),
    ]
    assert "train.epochs = 3" in (root / "config.gin").read_text()
    assert np.loadtxt(root / "vocab" / "use_def_freq.buckets").shape == (1000,)
    assert not list(root.rglob(".*"))


def test_tensorboard_has_each_steps_own_values(trained):
    root, _ = trained
    train = helpers.events(root / "train")
    tags = {"loss", "learning_rate", "gradient_norm", "steps_per_second"}
    tags |= {
        f"{kind}/{head}" for kind in ("loss", "accuracy") for head in helpers.FIVE_HEADS
    }
    assert all(list(train[tag]) == list(range(1, 10)) for tag in tags)
    for step, loss in train["loss"].items():
        total = sum(train[f"loss/{head}"][step] for head in helpers.FIVE_HEADS)
        assert loss == pytest.approx(total + 9 * train["loss/mlm"][step], rel=1e-5)
    expected = {line["step"]: line["eval"]["loss"] for line in helpers.metrics(root)}
    assert helpers.events(root / "validation")["loss"] == pytest.approx(expected)


def test_the_output_is_ours_alone(trained):
    root, result = trained
    starts = (
        "Loading TensorFlow.",
        "Training on",
        "Validating on",
        "epoch ",
        "  validation: ",
    )
    assert [
        line for line in result.stderr.splitlines() if not line.startswith(starts)
    ] == []
    assert "\r" not in result.stderr
    assert str(root / "encoder" / "best" / "model.tflite") in result.stdout
    assert f"tensorboard --logdir '{root}'" in result.stdout


def test_tensorboard_has_the_settings_and_some_masked_columns(trained):
    root, _ = trained
    [config] = helpers.events(root / "train")["config"].values()
    assert "    train.epochs = 3\n" in config.decode()
    names = json.loads((root / "vocab" / "vocabulary.json").read_text())["opcodes"]
    texts = helpers.events(root / "validation")["masked_opcodes"]
    assert list(texts) == [3, 6, 9]
    rows = [line.split() for line in texts[9].decode().splitlines()]
    assert rows.count(["shown", "true", "predicted"]) == 4
    masked = [row for row in rows if row[:1] == ["[mask]"]]
    assert masked and all(row[2] in names for row in masked)
    assert all(row[0] == row[1] for row in rows if len(row) == 2)

    loader = event_accumulator.EventAccumulator(str(root / "hparams")).Reload()
    [content] = loader.PluginTagToContent("hparams").values()
    hparams = metadata.parse_session_start_info_plugin_data(content).hparams
    assert hparams["train.learning_rate"].number_value == 5e-3
    assert hparams["train.optimizer"].string_value == "@Adam"
    last = helpers.metrics(root)[-1]["eval"]
    for name in ("loss", "mlm_accuracy", "mlm_majority_accuracy"):
        final = helpers.events(root / "hparams")[f"final/{name}"]
        assert final == {9: pytest.approx(last[name])}


def test_the_log_file_has_the_messages(trained):
    root, result = trained
    log = (root / "train.log").read_text()
    said = [line for line in result.stderr.splitlines() if " of 3): " not in line]
    assert len(said) == 9 and all(line in log for line in said)


@pytest.mark.slow
def test_the_barest_trace_trains(tmp_path, capsys):
    """One short function with five columns, opcodes alone, no labels and no context."""
    example = tf.train.SequenceExample()
    helpers.put(example, "mask", [[1, 0, 1, 1, 1], [0] * 5])
    helpers.put(example, "progress", [[0.5], [1.0]])
    helpers.put(example, "use_def_opcode", [[7, 8, 0, 0, 9, 0, 0, 0, 7, 7], [0] * 10])
    trace = helpers.write(tmp_path / "trace", [example, b"\xff"])
    one_by_one = "--gin_bindings=train.batch_size=1"  # So one batch has no instruction.
    assert helpers.train(trace, tmp_path / "run", "--skip_bad_records", one_by_one) == 0
    messages = capsys.readouterr().err
    assert "skipped 1 bad record" in messages
    assert "without validation: the trace has a single function" in messages
    assert [line["eval"] for line in helpers.metrics(tmp_path / "run")] == [{}, {}]
    exported = json.loads((tmp_path / "run/encoder/best/metadata.json").read_text())
    assert (exported["epoch"], exported["columns"]) == (1, 5)
    assert exported["inputs"] == {"use_def_opcode": "int64"}
    flags = [f"--trace={trace}", f"--root_dir={tmp_path / 'run'}", "--skip_bad_records"]
    assert helpers.command("evaluate", *flags) == 0
    assert "on 2 decisions" in capsys.readouterr().out


@pytest.mark.usefixtures("sketched_exports")
def test_traces_and_runs_may_be_urls(tmp_path, lean_run):
    """ram:// is a file system that only tf.io.gfile knows."""
    tf.io.gfile.makedirs("ram://traces")
    with tf.io.gfile.GFile("ram://traces/a.tfrecord", "wb") as file:
        file.write(helpers.COMPACT.read_bytes())
    root = f"file://{tmp_path}/run"
    first, second = (helpers.bind(f"train.epochs={n}", *helpers.LEAN) for n in (1, 2))
    assert helpers.train("ram://traces/*", root, *first) == 0
    (tmp_path / "run" / "policy" / "step000000004.npz").write_text("cut")
    trace = f"file://{helpers.COMPACT}"
    assert helpers.train(trace, root, *second) == 0
    assert (tmp_path / "run" / "policy" / "step000000004.npz.damaged").exists()
    expected = helpers.weights(lean_run, "step000000006.npz")
    helpers.assert_same(helpers.weights(tmp_path / "run"), expected)
    assert (tmp_path / "run" / "encoder" / "epoch1" / "model.tflite").exists()
    assert helpers.command("evaluate", "--root_dir", root, "--trace=ram://traces") == 0


def test_a_finished_run_is_left_as_it_is_but_for_a_damaged_export(
    trained, tmp_path, capsys
):
    root = shutil.copytree(trained[0], tmp_path / "run")
    before, flags = helpers.contents(root), helpers.bind(*helpers.TRAINED)
    assert helpers.train(helpers.COMPACT, root, *flags) == 0
    assert "Nothing to do" in capsys.readouterr().err
    assert helpers.contents(root) == before

    model = root / "encoder" / "best" / "model.tflite"
    model.write_bytes(before[model][:999])
    assert helpers.train(helpers.COMPACT, root, *flags) == 0
    assert model.read_bytes() == before[model]
    assert "is exported again" in capsys.readouterr().err
