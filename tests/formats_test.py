"""What users stored with a release still opens, and means the same."""

import json
import re
import shutil

import numpy as np
import pytest
from pyarrow import parquet

from compiler_opt import api
from compiler_opt.trace import index
from tests import compiling, helpers

RUN = helpers.FIXTURES / "run_v1"
GENERAL_RUN = helpers.FIXTURES / "run_v3_general"


@pytest.mark.slow
def test_a_version_1_run_evaluates_as_it_did(tmp_path):
    output = tmp_path / "figures.json"
    flags = f"--root_dir={RUN}", f"--trace={helpers.COMPACT}", f"--output={output}"
    assert helpers.command("evaluate", *flags) == 0
    expected = {
        "step": 18,
        "decisions": 174,
        "cur_state_mse": 0.0975912,
        "cur_state_mean_mse": 0.0683962,
        "action_loss": 1.1771930,
        "next_state_mse": 0.1215464,
        "next_action_loss": 1.5092869,
        "mlm_loss": 2.8254678,
        "mlm_lookup_accuracy": 0.3588734,
    }
    figures = json.loads(output.read_text())
    assert {name: figures[name] for name in expected} == pytest.approx(expected, 1e-4)


@pytest.mark.slow
def test_a_version_1_run_with_name_parts_evaluates_and_reports_as_it_did(tmp_path):
    output, root = tmp_path / "figures.json", helpers.FIXTURES / "run_v1_tuned"
    flags = f"--root_dir={root}", f"--trace={helpers.COLLECTED}", f"--output={output}"
    assert helpers.command("evaluate", *flags) == 0
    expected = {
        "unknown_opcode_rate": 0.0014617,
        "cur_state_loss": 0.2411435,
        "action_loss": 1.4130509,
        "next_action_loss": 1.7866102,
        "mlm_loss": 3.7829918,
    }
    figures = json.loads(output.read_text())
    assert {name: figures[name] for name in expected} == pytest.approx(expected, 1e-4)
    page = tmp_path / "report.html"
    assert helpers.command("report", f"--root_dir={root}", f"--output={page}") == 0
    assert "The commonest confusions" in page.read_text()


@pytest.mark.slow
@pytest.mark.usefixtures("sketched_exports")
def test_a_version_1_run_resumes(tmp_path):
    root = shutil.copytree(RUN, tmp_path / "run")
    flags = "--gin_files=default.gin", *helpers.bind("train.epochs=7")  # Changed since.
    assert helpers.train(helpers.COMPACT, root, *flags) == 0
    *earlier, last = helpers.metrics(root)
    assert earlier == helpers.metrics(RUN)
    assert (last["step"], last["train"]["loss"]) == (21, pytest.approx(30.49999, 1e-4))


@pytest.mark.slow
@pytest.mark.usefixtures("sketched_exports")
def test_a_warm_start_from_a_version_1_run_takes_its_encoder(tmp_path):
    """Today's default.gin has another encoder than the one that 0.1.0 trained."""
    flags = (
        f"--warm_start={RUN}",
        *helpers.bind("train.max_steps=1", "data.validation_fraction=0"),
    )
    assert (
        helpers.train(helpers.COMPACT, tmp_path, "--gin_files=default.gin", *flags) == 0
    )
    saved = (tmp_path / "config.gin").read_text()
    assert "Encoder.name_parts = False" in saved and "train.optimizer = @AdamW" in saved


def test_a_version_1_trace_of_our_collector_opens_whole():
    path = helpers.FIXTURES / "trace_v1" / "collected.tfrecord.gz"
    functions = list(index.read(index.build([str(path)])))
    assert (len(functions), sum(f.decisions for f in functions)) == (8, 92)
    for parsed, stored in zip(functions, helpers.read(path), strict=True):
        assert parsed.numbering.names == helpers.opcode_names(stored)
        assert len(parsed.instructions) == 12
        for name, values in parsed.instructions.items():
            assert values.tolist() == np.concatenate(helpers.get(stored, name)).tolist()


def test_the_documented_example_runs_a_version_1_export(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "first").symlink_to(RUN)
    page = (helpers.ROOT / "docs" / "exports.md").read_text()
    [example] = re.findall("```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "example.py").write_text(example)
    result = helpers.python("example.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    encoding = np.array(re.sub(r"[][]", "", result.stdout).split(), float)
    assert encoding[:3] == pytest.approx([0.91636, -0.06545, 1.06578], abs=1e-4)


def test_a_version_1_policy_decides_as_it_did():
    """clang/policies_test.py holds the compiler to this same reference."""
    function = max(api.read_trace(helpers.COMPACT), key=lambda f: f.decisions)
    state = {name: values[0] for name, values in function.state.items()}
    column, logits = compiling.Reference(helpers.POLICY).decide(
        {**state, **function.instructions}
        | {"mask": function.legal[0], "instruction_count": function.counts[0]},
        function.numbering,
    )
    assert column == 13
    assert logits[[0, 32]] == pytest.approx([-17.619, -14.077], abs=1e-2)


@pytest.mark.slow
def test_a_version_1_policy_run_resumes(compiler, tmp_path):
    root = shutil.copytree(helpers.POLICY_RUN, tmp_path / "run")
    shutil.copytree(helpers.ENCODER, root / "start_encoder")
    # Another build of clang may score the sources otherwise, which a resume refuses.
    description = json.loads((root / "policy_run.json").read_text())
    del description["fixed"]["--data_path"], description["fixed"]["--eval_data_path"]
    (root / "policy_run.json").write_text(json.dumps(description))
    status = helpers.command(
        "train_policy",
        f"--root_dir={root}",
        f"--encoder={helpers.ENCODER}",
        f"--trace={helpers.COMPACT}",
        f"--data_path={compiling.ROUND_TRIP}",
        f"--eval_data_path={compiling.PRESSURE}",
        *helpers.bind("improvement.rounds=2"),
    )
    assert status == 0
    *earlier, last = helpers.metrics(root)
    assert earlier == helpers.metrics(helpers.POLICY_RUN)
    assert last["round"] == 2
    assert not (root / "checkpoint.npz").exists()
    assert last["train"]["action_accuracy"] > last["train"]["action_majority_accuracy"]


@pytest.mark.slow
@pytest.mark.usefixtures("sketched_exports")
def test_a_version_2_run_with_a_head_of_its_own_evaluates_and_resumes(tmp_path):
    root = shutil.copytree(helpers.FIXTURES / "run_v2", tmp_path / "run")
    flags, output = (f"--root_dir={root}", f"--trace={helpers.COMPACT}"), root / "out"
    assert helpers.command("evaluate", *flags, f"--output={output}") == 0
    expected = {"step": 4, "urgent_mse": 1.1266866, "mlm_loss": 2.7207514}
    metrics = json.loads(output.read_text())
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, 1e-4)
    # The bundled traces have gained live ranges since it began, as these do here.
    ranges = f"--trace={helpers.FIXTURES / 'trace_v2' / 'levels.tfrecord.gz'}"
    more = ranges, *helpers.bind("train.epochs=2", "train.max_steps=None")
    assert helpers.command("train_semisupervised", *flags, *more) == 0
    first, last = helpers.metrics(root)
    assert first["start"]["loss"] > last["eval"]["loss"] and last["step"] == 6


@pytest.mark.slow
def test_a_version_2_policy_run_resumes(tmp_path):
    root = shutil.copytree(helpers.FIXTURES / "policy_run_v2", tmp_path / "run")
    flags = f"--root_dir={root}", f"--trace={helpers.COMPACT}"
    more = helpers.bind("train.epochs=2", "train.max_steps=None")
    assert helpers.command("train_policy", *flags, *more) == 0
    first, last = helpers.metrics(root)
    assert first == helpers.metrics(helpers.FIXTURES / "policy_run_v2")[0]
    assert last["step"] == 10 and (root / "saved_policy" / "model.tflite").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("sketched_exports")
def test_a_version_3_run_with_labels_evaluates_and_resumes(tmp_path):
    root = shutil.copytree(helpers.LABELLED_RUN, tmp_path / "run")
    flags, output = (f"--root_dir={root}", f"--trace={helpers.RANGES}"), root / "out"
    flags += (f"--labels={helpers.FIXTURES / 'labels.csv'}",)
    outputs = f"--output={output}", f"--predictions={root / 'actions'}"
    assert helpers.command("evaluate", *flags, *outputs) == 0
    expected = {"ranges": 466, "decisions": 11, "mlm_loss": 3.802978}
    expected |= {"bank_loss": 0.3874798, "accesses_mse": 0.6250935}
    metrics = json.loads(output.read_text())
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, 1e-4)
    assert len((root / "actions").read_text().splitlines()) == 1 + 11
    more = helpers.bind("train.epochs=3")
    assert helpers.command("train_semisupervised", *flags, *more) == 0
    assert helpers.metrics(root)[-1]["step"] == 3


@pytest.mark.slow
@pytest.mark.usefixtures("sketched_exports")
def test_a_version_3_run_of_general_gin_evaluates_and_resumes(tmp_path):
    root = shutil.copytree(GENERAL_RUN, tmp_path / "run")
    flags, output = (f"--root_dir={root}", f"--trace={helpers.LEVELS}"), root / "out"
    flags += (f"--labels={helpers.FIXTURES / 'labels_levels.csv'}",)
    assert helpers.command("evaluate", *flags, f"--output={output}") == 0
    expected = {"ranges": 1333, "mlm_loss": 4.529581, "facts_mse": 0.667067}
    expected |= {"opcodes_loss": 5.503804, "usage_loss": 4.831629}
    expected |= {"is_copied_loss": 0.451634}
    metrics = json.loads(output.read_text())
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, 1e-4)
    more = "--gin_files=general.gin", *helpers.bind("train.max_steps=7")
    assert helpers.command("train_semisupervised", *flags, *more) == 0
    before, after = helpers.metrics(GENERAL_RUN)[-1], helpers.metrics(root)[-1]
    assert after["step"] == 7 and after["train"]["matching_loss"] > 0
    assert after["eval"]["ranges"] == before["eval"]["ranges"]
    assert after["eval"]["loss"] < before["eval"]["loss"]


@pytest.mark.slow
@pytest.mark.parametrize("stored", [GENERAL_RUN, GENERAL_RUN / "encoder" / "best"])
def test_an_encoder_of_general_gin_encodes_as_it_did_and_is_exported(tmp_path, stored):
    flags = f"--root_dir={stored}", f"--output_dir={tmp_path / 'again'}"
    assert helpers.command("export_encoder", *flags) == 0
    ranges = next(api.read_trace(helpers.LEVELS, ranges=True)).padded(64)
    old, new = (
        api.load_encoder(f).encode(ranges) for f in (stored, tmp_path / "again")
    )
    assert old[0, 0, [0, 26, 30]] == pytest.approx(
        [-0.269223, 2.068487, -0.031169], abs=1e-4
    )
    np.testing.assert_allclose(new, old, atol=1e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("sketched_exports")
def test_a_version_4_run_evaluates_and_resumes(tmp_path, capsys):
    root = shutil.copytree(helpers.FIXTURES / "run_v4", tmp_path / "run")
    flags, output = (f"--root_dir={root}", f"--trace={helpers.RANGES}"), root / "out"
    flags += (f"--labels={helpers.FIXTURES / 'labels.csv'}",)
    assert helpers.command("evaluate", *flags, f"--output={output}") == 0
    assert "was trained on the labels of" in capsys.readouterr().err
    expected = {"mlm_loss": 3.810714, "bank_auc": 0.822794, "accesses_mse": 0.991404}
    metrics = json.loads(output.read_text())
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, 1e-4)
    more = helpers.bind("train.max_steps=2")
    assert helpers.command("train_semisupervised", *flags, *more) == 0
    assert helpers.metrics(root)[-1]["step"] == 2


def test_a_function_of_a_trained_sketch_is_the_weighted_mean_of_its_ranges():
    metadata = GENERAL_RUN / "encoder" / "best" / "metadata.json"
    weights = json.loads(metadata.read_text())["function_weights"]
    count = next(api.read_trace(helpers.LEVELS, ranges=True)).columns
    ranges, functions = (
        api.embed(helpers.LEVELS, GENERAL_RUN, level)["encoding"].to_pylist()
        for level in ("range", "function")
    )
    assert count > 1 and len(set(weights)) > 1
    expected = np.mean(ranges[:count], axis=0) * weights
    np.testing.assert_allclose(functions[0], expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("sketched_exports")
def test_a_run_of_muon_with_a_function_sketch_embeds_and_resumes(tmp_path):
    root = shutil.copytree(helpers.FIXTURES / "run_v4_muon", tmp_path / "run")
    first = api.embed(helpers.LEVELS, root, "function")["encoding"][0].as_py()
    assert first[-10:-6] == pytest.approx([3.8751, -1.0648, 0.0045, 1.7992], abs=1e-3)
    assert helpers.train(helpers.LEVELS, root, *helpers.bind("train.max_steps=4")) == 0
    last = helpers.metrics(root)[-1]
    assert (last["step"], last["eval"]["loss"]) == (4, pytest.approx(46.9656, 1e-3))


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_table_is_replaced_and_its_predictions_hold(tmp_path, version):
    path = shutil.copy(helpers.FIXTURES / f"table_v{version}.parquet", tmp_path)
    stored = parquet.read_table(path)
    flags = f"--encoder={helpers.LABELLED_RUN}", f"--trace={helpers.RANGES}"
    assert helpers.command("embed", *flags, f"--output={path}") == 0
    last = parquet.read_table(path).to_pylist()[-len(stored) :]
    for row, expected in zip(last, stored.to_pylist(), strict=True):
        assert row.pop("encoding") == pytest.approx(expected.pop("encoding"), abs=1e-5)
        assert row.pop("opcodes") == expected.pop("opcodes")
        assert {name: row[name] for name in expected} == pytest.approx(
            expected, abs=1e-4
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "export"),
    [(1, "run_v3"), ("1_general", "run_v3_general"), (2, "policy_v3/encoder")],
)
def test_a_keras_file_loads_in_a_program_that_only_imports_the_api(version, export):
    code = """
import sys
from compiler_opt import api
import keras, numpy as np
model = keras.saving.load_model(sys.argv[1])
encoder = api.load_encoder(sys.argv[2])
column = {name: np.ones((1, 2), int) for name in encoder.inputs}
column["use_def_opcode"] *= encoder.opcode_numbers["COPY"]
np.testing.assert_allclose(model(column), encoder.encode(column), atol=1e-4)
"""
    paths = helpers.FIXTURES / f"layer_v{version}.keras", helpers.FIXTURES / export
    result = helpers.python("-c", code, *paths)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_an_export_with_a_version_2_origin_is_exported_again(tmp_path):
    stored = helpers.FIXTURES / "policy_v3" / "encoder"
    flags = f"--root_dir={stored}", f"--output_dir={tmp_path / 'again'}"
    assert helpers.command("export_encoder", *flags) == 0
    ranges = next(api.read_trace(helpers.LEVELS, ranges=True)).padded(64)
    both = (api.load_encoder(f).encode(ranges) for f in (stored, tmp_path / "again"))
    np.testing.assert_allclose(*both, atol=1e-5)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_file_of_probe_is_reported(tmp_path, version):
    flags = (
        f"--scores={helpers.FIXTURES / f'probe_v{version}.json'}",
        f"--output={tmp_path / 'a'}",
    )
    assert helpers.command("report", *flags) == 0
    assert "spill_cost: R squared on" in (tmp_path / "a").read_text()
