import csv
import json
import re

import numpy as np
import pytest

from tests import compiling, helpers

PROMISED = {
    "decisions",
    "mlm_accuracy",
    "mlm_majority_accuracy",
    "mlm_lookup_accuracy",
    "action_accuracy",
    "action_majority_accuracy",
    "action_accuracy_on_evictions",
    "least_frequency_accuracy_on_evictions",
    "next_action_accuracy",
    "next_action_majority_accuracy",
    "cur_state_mse",
    "next_state_mse",
    "cur_state_mean_mse",
    "next_state_mean_mse",
    "unknown_opcode_rate",
}


@pytest.fixture
def evaluate(trained, tmp_path):
    def run(trace, *arguments):
        output = tmp_path / "new" / "figures.json"
        flags = [f"--root_dir={trained[0]}", f"--trace={trace}", f"--output={output}"]
        assert helpers.command("evaluate", *flags, *arguments) == 0
        return json.loads(output.read_text())

    return run


@pytest.mark.slow
def test_the_same_decisions_evaluate_alike(evaluate, tmp_path, examples, capsys):
    expected = evaluate(helpers.COMPACT)
    assert set(expected) >= PROMISED
    assert expected["decisions"] == helpers.count_decisions(examples)
    assert f"{expected['action_accuracy']:.1%}" in capsys.readouterr().out

    assert evaluate(helpers.DENSE) == expected
    assert "has no opcode names" in capsys.readouterr().err

    for example in examples:
        helpers.renumber(example, 3, "23.0.0")
        helpers.put(example, "use_def_new", helpers.get(example, "use_def_opcode"))
    helpers.write(tmp_path / "shard 0", examples[1::2], "ZLIB")
    helpers.write(tmp_path / "shard 1", examples[::2])
    assert evaluate(tmp_path / "shard *") == pytest.approx(expected, rel=1e-5)


def test_the_last_checkpoint_gives_the_last_validation_figures(
    evaluate, trained, tmp_path, examples
):
    split = helpers.prepare(helpers.COMPACT, "data.validation_fraction = 0.1").split
    held_out = [examples[entry.place.record] for entry in split.validation]
    figures = evaluate(helpers.write(tmp_path / "trace", held_out), "--checkpoint=last")
    expected = helpers.metrics(trained[0])[-1]["eval"]
    assert {name: figures[name] for name in expected} == pytest.approx(
        expected, rel=1e-5
    )


def test_a_folder_that_holds_no_run(tmp_path, capsys):
    assert (
        helpers.command("evaluate", "--root_dir", tmp_path, "--trace", helpers.COMPACT)
        == 1
    )
    assert "holds no run" in capsys.readouterr().err


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_predictions_have_a_row_a_decision_in_the_traces_order(
    evaluate, tmp_path, examples
):
    names = ['=HYPERLINK("a")', 'operator,\n"é"']
    for example, name in zip(examples, names, strict=False):
        example.context.feature["function"].bytes_list.value[:] = [name.encode()]
    del helpers.lists(examples[2])["index_to_evict"]
    path = tmp_path / "p.csv"
    figures = evaluate(helpers.write(tmp_path / "t", examples), f"--predictions={path}")
    rows = iter(rows_of(path))
    hits = []
    for number, example in enumerate(examples):
        masks = helpers.get(example, "mask")
        labels = (
            [[-1]] * len(masks)
            if number == 2
            else helpers.get(example, "index_to_evict")
        )
        for step, (mask, [label]) in enumerate(zip(masks, labels, strict=True)):
            row = next(rows)
            assert row["module"] == compiling.text(example, "module")
            assert row["function"] == "'" * (not number) + compiling.text(
                example, "function"
            )
            assert (int(row["step"]), int(row["label"])) == (step, label)
            assert mask[int(row["prediction"])]
            assert 1 / mask.sum() - 1e-6 <= float(row["probability"]) <= 1
            hits += [int(row["prediction"]) == label] * int(label >= 0)
    assert next(rows, None) is None
    assert np.mean(hits) == figures["action_accuracy"]


@pytest.mark.usefixtures("sketched_exports")
def test_an_ensemble(evaluate, trained, tmp_path, capsys):
    other = tmp_path / "other"
    flags = helpers.bind(
        "train.seed=5", "train.epochs=1", "Encoder.layers=0", "losses.mlm=@focal"
    )
    assert helpers.train(helpers.COMPACT, other, *flags) == 0
    alone = evaluate(helpers.COMPACT, f"--predictions={tmp_path / 'alone.csv'}")

    twice = evaluate(helpers.COMPACT, f"--root_dir={trained[0]}")
    assert {name: twice[name] for name in PROMISED} == pytest.approx(
        {name: alone[name] for name in PROMISED}, rel=1e-5
    )
    assert twice["spread"]["loss"] == 0

    both = evaluate(
        helpers.COMPACT, f"--root_dir={other}", f"--predictions={tmp_path / 'both.csv'}"
    )
    assert re.search(r"run 1 +run 2 +mean +spread +ensemble", capsys.readouterr().out)
    first, second = both["runs"]
    assert {name: first[name] for name in PROMISED | {"loss"}} == {
        name: alone[name] for name in PROMISED | {"loss"}
    }
    for name in ("action_loss", "next_action_loss", "cur_state_mse"):
        values = [first[name], second[name]]
        assert both["mean"][name] == pytest.approx(np.mean(values))
        assert both["spread"][name] == pytest.approx(np.std(values, ddof=1))
        assert both[name] < both["mean"][name]  # Jensen's inequality.
    rows = rows_of(tmp_path / "both.csv")
    assert rows != rows_of(tmp_path / "alone.csv")
    assert (
        np.mean([r["label"] == r["prediction"] for r in rows])
        == both["action_accuracy"]
    )


@pytest.mark.slow
def test_an_ensemble_of_unlike_runs_has_only_the_actions(evaluate, capsys):
    figures = evaluate(helpers.COMPACT, f"--root_dir={helpers.FIXTURES / 'run_v1'}")
    assert "leaves out cur_state, next_state" in capsys.readouterr().err
    assert figures["cur_state_mse"] is figures["loss"] is None
    assert figures["action_accuracy"] > 0 and figures["mean"]["cur_state_mse"] > 0
