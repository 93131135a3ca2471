import dataclasses
import re
import runpy
import sys

import numpy as np
import pytest

from compiler_opt import api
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


def test_the_documented_example_needs_no_tensorflow(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "first").symlink_to(helpers.FIXTURES / "run_v1")
    page = (helpers.ROOT / "docs" / "api.md").read_text()
    [example] = re.findall("```python\n(.*?)```", page, re.DOTALL)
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


@pytest.mark.slow
def test_reading_a_trace_prints_nothing(monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    code = "import sys; from compiler_opt import api; list(api.read_trace(sys.argv[1]))"
    result = helpers.python("-c", code, helpers.COMPACT)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
