import base64
import dataclasses
import io
import pickle
import re
import runpy
import sys
import zipfile

import keras
import numpy as np
import onnxruntime
import pytest

from compiler_opt import api
from compiler_opt.pretraining import loading
from compiler_opt.runs import folders
from compiler_opt.runtime import tflite
from tests import helpers


@pytest.fixture(scope="module")
def function():
    return max(api.read_trace(helpers.COMPACT), key=lambda f: f.decisions)


def test_the_encoder_and_the_layer_agree_with_the_whole_model(function):
    encoder, dense = api.load_encoder(helpers.ENCODER), function.padded(64)
    inputs = encoder.renumber(dense, function.numbering)
    model = tflite.Model(helpers.ENCODER / "model.tflite")
    expected = [
        model({name: values[i : i + 1] for name, values in inputs.items()})["encoding"]
        for i in range(function.decisions)
    ]
    layer = api.load_layer(helpers.ENCODER.parent.parent)
    for found in (encoder.encode(dense), layer(inputs)):
        np.testing.assert_allclose(found, np.concatenate(expected), atol=1e-4)
    assert len(layer.trainable_weights) == len(layer.weights) > 5
    assert not api.load_layer(helpers.ENCODER, trainable=False).trainable_weights


def test_opcodes_are_matched_by_name(function):
    encoder, dense = api.load_encoder(helpers.ENCODER), function.padded(64)
    opcodes, numbering = dense["use_def_opcode"], function.numbering
    shifted = dense | {"use_def_opcode": np.where(opcodes, opcodes + 1, 0)}
    names = {number + 1: name for number, name in numbering.names.items()}
    other = dataclasses.replace(numbering, llvm_version="99.0.0", names=names)
    expected = encoder.encode(dense)
    np.testing.assert_array_equal(encoder.encode(shifted, other), expected)
    assert not np.allclose(encoder.encode(shifted), expected)
    for change, message in (({"names": {}}, "no names"), ({"target": "arm"}, "target")):
        with pytest.raises(api.UserError, match=message):
            encoder.encode(shifted, dataclasses.replace(other, **change))
    with pytest.raises(api.UserError, match="use_def_freq"):
        encoder.encode({"use_def_opcode": opcodes})


@pytest.mark.parametrize(
    "arrange",
    [
        lambda values: values,
        lambda values: values[:2].astype(values.dtype).reshape(-1, 64),
        lambda values: np.concatenate([values, values[:1]]),
        lambda values: np.stack([values[0]]),
        lambda values: pickle.loads(pickle.dumps(values)),
    ],
)
def test_arrays_know_their_numbering(function, tmp_path, examples, arrange):
    for example in examples:
        helpers.renumber(example, 7, "23.0.0")
    others = api.read_trace(helpers.write(tmp_path / "other", examples))
    other = max(others, key=lambda f: f.decisions)
    ours, theirs = (
        {name: arrange(values) for name, values in one.padded(64).items()}
        for one in (function, other)
    )
    encoder = api.load_encoder(helpers.ENCODER)
    np.testing.assert_array_equal(encoder.encode(theirs), encoder.encode(ours))
    whole = next(api.read_trace(helpers.COLLECTED)).padded(64)
    with pytest.raises(api.UserError, match=r"for aarch64.*for x86_64"):
        api.load_encoder("pretrained-aarch64").encode(
            {n: arrange(v) for n, v in whole.items()}
        )
    with pytest.raises(api.UserError, match="joins opcodes"):
        encoder.encode({n: np.concatenate([ours[n], theirs[n]]) for n in ours})


@pytest.mark.slow
def test_live_ranges_need_the_context_and_decisions_do_not():
    ranges = next(api.read_trace(helpers.LEVELS, ranges=True)).padded(64)
    encode = api.load_encoder("pretrained-general").encode
    for way in (encode, api.load_layer("pretrained-general")):
        np.testing.assert_allclose(way(ranges), encode(ranges), atol=1e-3)
        assert np.any(way(next(api.read_trace(helpers.COLLECTED)).padded(64)))
        with pytest.raises(api.UserError, match="lacks use_def_calls"):
            way({n: v for n, v in ranges.items() if n != "use_def_calls"})


def test_the_documented_example_needs_no_tensorflow(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "first").symlink_to(helpers.FIXTURES / "run_v1")
    page = (helpers.ROOT / "docs" / "api.md").read_text()
    example, _ = re.findall("```python\n(.*?)```", page, re.DOTALL)
    barred = "import sys; sys.modules['tensorflow'] = None\n"
    result = helpers.python("-c", barred + example, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    encoding = np.array(re.sub(r"[][]", "", result.stdout).split(), float)
    assert encoding[:3] == pytest.approx([0.91636, -0.06545, 1.06578], abs=1e-4)


@pytest.mark.slow
def test_the_example_trains_the_encoder(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", str(helpers.ENCODER), str(helpers.COMPACT)])
    left = runpy.run_path(str(helpers.ROOT / "examples" / "own_policy.py"))
    assert left["losses"][-1] < left["losses"][0]
    trained = left["model"].get_layer("encoder")(left["inputs"])
    assert np.abs(trained - left["encodings"]).max() > 0.01


def test_the_pretrained_encoder_is_found_unless_a_folder_has_its_name(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert len(api.load_encoder("pretrained").opcode_numbers) > 500
    (tmp_path / "pretrained").symlink_to(helpers.ENCODER)
    assert len(api.load_encoder("pretrained").opcode_numbers) < 100


def test_reading_a_trace_prints_nothing_and_needs_no_tensorflow():
    code = (
        "import sys; sys.modules['tensorflow'] = None; from compiler_opt import api\n"
    )
    code += "list(api.read_trace(sys.argv[1]))"
    result = helpers.python("-c", code, helpers.COMPACT)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_a_function_has_the_numbers_that_its_record_stores():
    stored = helpers.read(helpers.TRIALS)[0].context.feature
    results = next(api.read_trace(helpers.TRIALS)).results
    assert results == {name: stored[name].float_list.value[0] for name in results}
    assert {"score", "cost", "spills", "reloads"} < results.keys()
    kinds = [api.read_trace(helpers.RANGES, ranges) for ranges in (False, True)]
    assert [len(list(functions)) for functions in kinds] == [2, 51]


@pytest.mark.slow
def test_two_layers_in_one_model_train_save_and_load(tmp_path):
    function = max(api.read_trace(helpers.COLLECTED), key=lambda f: f.counts.max())
    encoder = api.load_encoder(helpers.LABELLED_RUN)
    inputs = encoder.renumber(function.padded(70), function.numbering)
    inputs = {name: values[:2] for name, values in inputs.items()}
    given = {n: keras.Input(v.shape[1:], dtype=v.dtype.name) for n, v in inputs.items()}
    first = api.load_layer(helpers.LABELLED_RUN, name="a", return_vectors=True)
    second = api.load_layer(helpers.LABELLED_RUN, trainable=False, name="b")
    model = keras.Model(given, [*first(given), second(given)])
    paths = [weight.path for weight in model.weights]
    assert len(set(paths)) == len(paths) and "b/layer0_query_kernel" in paths
    encodings, vectors, frozen = model(inputs)
    np.testing.assert_allclose(encodings, encoder.encode(inputs), atol=1e-4)
    assert vectors.shape == (2, 33, 70, 16)
    read = (inputs["use_def_opcode"] != 0) & (np.arange(70) < 64)
    np.testing.assert_array_equal(np.any(vectors, axis=-1), read)

    model.compile("adam", ["mse", "mse", None])
    model.train_on_batch(inputs, [encodings * 0, vectors * 0, frozen])
    model.save(tmp_path / "model.keras")
    trained = model(inputs)
    assert np.abs(trained[0] - encodings).max() > 1e-3
    loaded = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    helpers.assert_same(loaded(inputs), [*trained[:2], frozen])
    with zipfile.ZipFile(tmp_path / "model.keras") as saved:
        packed = re.search(b'"export": "(.*?)"', saved.read("config.json"))[1]
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(packed))) as export:
        assert not any("sample" in name for name in np.load(export.open("origin.npz")))
    for one in (model, loaded):
        assert {w.path.partition("/")[0] for w in one.trainable_weights} == {"a"}


@pytest.mark.slow
def test_the_documented_fine_tuning_gives_an_export_that_commands_take(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pretrained").symlink_to(helpers.LABELLED_RUN)
    (tmp_path / "my.tfrecord.gz").symlink_to(helpers.RANGES)
    page = (helpers.ROOT / "docs" / "api.md").read_text()
    _, example = re.findall("```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "example.py").write_text(example)
    left = runpy.run_path("example.py")
    expected = left["layer"](left["inputs"]).numpy()
    table, before = (api.embed(helpers.RANGES, n) for n in ("tuned", "pretrained"))
    short = np.array([len(names) <= 16 for names in table["opcodes"].to_pylist()])
    found = np.array(table["encoding"].to_pylist())
    np.testing.assert_allclose(found[short], expected[short], atol=1e-4)
    assert np.abs(found - before["encoding"].to_pylist()).max() > 0.01
    assert "predicted_bank" in set(before.column_names) - set(table.column_names)

    for folder in ("tuned", "pretrained/encoder/best"):
        with np.load(f"{folder}/origin.npz") as origin:
            # The fixture is of release 0.4, whose exports held real decisions.
            assert ("sample/use_def_opcode" in origin) == (folder != "tuned")

    flags = "--root_dir=tuned", "--output_dir=onnx", "--onnx"
    assert helpers.command("export_encoder", *flags) == 0
    session = onnxruntime.InferenceSession("onnx/columns.onnx")
    [encodings] = session.run(["encoding"], left["inputs"])
    np.testing.assert_allclose(encodings, expected, atol=1e-4)
    donor = loading.donor(folders.RunFolder(tmp_path / "tuned"))
    helpers.assert_same(list(donor.weights.values()), left["layer"].get_weights())
    assert helpers.command("evaluate", flags[0], f"--trace={helpers.RANGES}") == 1
    assert "which has no heads" in capsys.readouterr().err
    for folder in (tmp_path, "pretrained/encoder/best", "example.py"):
        with pytest.raises(api.UserError, match=r"Name a new folder|Not a directory"):
            api.export(left["layer"], folder)
