"""Training on the user's own question."""

import csv
import json

import numpy as np
import pytest

from compiler_opt import api
from compiler_opt.formats import export_files
from tests import compiling, helpers

pytestmark = pytest.mark.slow


def write(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def embed(output, *flags):
    assert helpers.command("embed", f"--output={output}", *flags) == 0
    with output.open(newline="") as file:
        return list(csv.DictReader(file))


def test_from_c_to_predictions_on_other_files(collect, tmp_path):
    def answers(row):
        names = json.loads(row["opcodes"])
        is_compared = any(name.startswith(("CMP", "TEST")) for name in names)
        return {"Is compared?": is_compared, "size": np.log(len(names))}

    programs, root = compiling.ROUND_TRIP.parent, tmp_path / "run"
    ours, theirs = tmp_path / "ours", programs / "assorted.c"
    for name in ("everyday.c", "fates.c", "round_trip.c"):
        compiling.put(ours / name, (programs / name).read_text())
    rows = embed(tmp_path / "ranges.csv", f"--data_path={ours}")
    labelled = [row | answers(row) if i % 4 < 3 else row for i, row in enumerate(rows)]
    collect(ours, "--ranges")
    status = helpers.command(
        "train_semisupervised",
        "--warm_start=pretrained-general",
        f"--trace={collect.path}",
        f"--labels={write(tmp_path / 'labels.csv', labelled)}",
        f"--root_dir={root}",
        *helpers.bind("train.epochs=1", "train.batch_size=8", "data.row_kinds=1"),
        *helpers.bind("loss_weights.reward=0", *helpers.NO_COLUMN_HEADS),
    )
    assert status == 0
    [line] = helpers.metrics(root)
    assert line["eval"]["size_mse"] < line["eval"]["size_mean_mse"] / 2
    curve = helpers.events(root / "validation")["accuracy/is_compared"]
    assert curve[0] == pytest.approx(line["start"]["is_compared_accuracy"])
    page = tmp_path / "report.html"
    assert helpers.command("report", f"--root_dir={root}", f"--output={page}") == 0
    assert "before training" in page.read_text() and "is_compared" in page.read_text()

    found = embed(tmp_path / "other.csv", f"--encoder={root}", f"--data_path={theirs}")
    truths = np.array([answers(row)["Is compared?"] for row in found])
    guesses = np.array([row["predicted_Is compared?"] == "true" for row in found])
    assert (guesses != truths).mean() < min(truths.mean(), 1 - truths.mean()) / 2
    sizes = np.array([answers(row)["size"] for row in found])
    errors = sizes - [float(row["predicted_size"]) for row in found]
    assert np.mean(errors**2) < sizes.var() / 2


@pytest.mark.usefixtures("sketched_exports")
def test_labels_of_functions_on_ranges_alone_resume_exactly(tmp_path, capsys):
    records = [e for e in helpers.read(helpers.RANGES) if "kind" in e.context.feature]
    trace = helpers.write(tmp_path / "trace", records)
    rows = [
        {"module": row["module"], "function": row["function"]}
        | {"long": int(len(row["opcodes"]) > 30)}
        for row in api.embed(helpers.RANGES, "pretrained", "function").to_pylist()
    ]
    labels = write(tmp_path / "labels.csv", rows)
    flags = f"--labels={labels}", f"--warm_start={helpers.LABELLED_RUN}"
    flags += (*helpers.bind("train.batch_size=16", "train.learning_rate=1e-3"),)
    flags += (*helpers.bind("train.full_run=True"),)
    for name, steps in (("whole", 5), ("cut", 2), ("cut", 5)):
        limit = helpers.bind(f"train.max_steps={steps}")
        assert helpers.train(trace, tmp_path / name, *flags, *limit) == 0
    helpers.assert_same_run(tmp_path / "cut", tmp_path / "whole")
    said = capsys.readouterr().err
    assert "next_action heads are off, as the training split has only live" in said
    assert "had learned: accesses, bank. --labels has no such column" in said
    metrics = helpers.metrics(tmp_path / "whole")[-1]["eval"]
    assert metrics["long_accuracy"] > metrics["long_majority_accuracy"]
    assert metrics["decisions"] == 0 < metrics["ranges"]

    write(labels, [rows[0] | {"long": 1 - rows[0]["long"]}, *rows[1:]])
    assert helpers.train(trace, tmp_path / "cut", *flags) == 1
    assert "its --labels differ" in capsys.readouterr().err


def test_two_files_a_rare_label_and_coin_flips_get_their_verdicts(tmp_path, capsys):
    trace, random = (
        helpers.ROOT / "traces" / "lua.tfrecord.gz",
        np.random.default_rng(0),
    )
    rows = api.embed(trace, columns=["opcodes"]).to_pylist()[::3]
    shifts = [
        any(name.startswith("SHL") for name in row.pop("opcodes")) for row in rows
    ]
    assert 0 < np.mean(shifts) < 0.05
    flags = [f"--root_dir={tmp_path / 'run'}", f"--trace={trace}"]
    for name, answers in {
        "shifted": shifts,
        "coin": random.random(len(rows)) < 0.02,
    }.items():
        labelled = [row | {name: bool(a)} for row, a in zip(rows, answers, strict=True)]
        flags.append(f"--labels={write(tmp_path / f'{name}.csv', labelled)}")
    flags += "--warm_start=pretrained-general", *helpers.bind("train.epochs=1")
    assert helpers.command("train_semisupervised", *flags) == 0
    said = capsys.readouterr().err
    assert "Fine-tuning on the labels alone" in said
    assert "Verdict: 'shifted' is better than a constant" in said
    assert "'coin' is no better than a constant" in said
    [line] = helpers.metrics(tmp_path / "run")
    assert line["start"]["shifted_recall/True"] >= 0.7
    assert "mlm_loss" not in line["train"]
    record = export_files.find(tmp_path / "run").trained_on
    assert record.labels == {"shifted", "coin"} and {"lua", "zstd"} <= record.projects
