"""The heads of general.gin, and the sketch."""

import json

import numpy as np
import onnxruntime
import pytest

from compiler_opt import api
from compiler_opt.data import normalization, pairs
from compiler_opt.model import range_heads
from compiler_opt.schema import features, function_sketch
from compiler_opt.trace import index
from tests import helpers

pytestmark = pytest.mark.slow

GENERAL = (
    *helpers.LEAN,
    "loss_weights.mlm=0",
    "range_heads.facts=5",
    "range_heads.opcodes=1",
    "range_heads.usage=1",
    "range_heads.matching=1",
    "range_heads.instructions=1024",
    "Encoder.encoding_size=32",
    "Encoder.usage_size=8",
    "Encoder.sketch_size=16",
)


@pytest.fixture(scope="module")
def two_levels():
    return helpers.FIXTURES / "trace_v2" / "levels.tfrecord.gz"


def test_pairs_are_builds_of_one_function_and_hashes_arrive_whole(two_levels):
    training = helpers.prepare(two_levels, *GENERAL)
    entries, vocabulary = index.build([str(two_levels)]), training.run.vocabulary
    found = pairs.find(entries)
    assert len(found) > 10
    for builds in found:
        assert [entry.optimization for entry in builds] == ["O2", "Oz"]
        assert builds[0].name == builds[1].name
    batch = pairs.Pairs(entries, found, training.run.plain_batcher, 1024).draw(0).items
    drawn = batch.targets[np.isfinite(batch.targets)].astype(int)
    assert drawn.size > 4 and (drawn[:-1:2] == drawn[1::2]).all()
    sizes = np.bincount(batch.owners)[: drawn.size]
    assert {*sizes[:2]} == {entry.ranges for entry in found[drawn[0]]}

    group = training.run.normalizer.instructions
    raw = np.zeros((features.HASHES, len(vocabulary.schema.instruction)), np.float32)
    raw[:] = np.arange(features.HASHES)[:, None]
    coarse = helpers.tf.cast(group(raw), "bfloat16")
    high, low = normalization.hash_digits(coarse, group.hashes["use_def_constant"])
    assert (high * normalization.HASH_BASE + low).numpy().tolist() == [*range(1024)]


def test_they_learn_export_and_turn_off_where_they_have_no_labels(
    two_levels, tmp_path, capsys
):
    root = tmp_path / "run"
    settings = "train.epochs=1", "train.batch_size=2", "train.learning_rate=0.02"
    flags = helpers.bind(*GENERAL, *settings, "data.validation_fraction=0.3")
    assert helpers.train(two_levels, root, *flags) == 0
    [metrics] = (line["eval"] for line in helpers.metrics(root))
    assert metrics["facts_mse"] < metrics["facts_mean_mse"] * 0.9
    assert metrics["opcodes_accuracy"] > metrics["opcodes_majority_accuracy"]
    assert metrics["usage_accuracy"] > 3 * metrics["usage_majority_accuracy"]
    assert metrics["matching_accuracy"] > 3 * metrics["matching_majority_accuracy"]

    ranges, functions = (api.embed(two_levels, root, n) for n in ("range", "function"))
    weights = json.loads((root / "encoder/best/metadata.json").read_text())[
        "function_weights"
    ]
    first = next(api.read_trace(two_levels, ranges=True))
    own = np.array(ranges["encoding"].to_pylist()[: first.columns])
    assert own.shape[1] == 56 and np.ptp(weights[:40]) > 0
    np.testing.assert_allclose(np.mean(own[:, 32:40] ** 2, axis=1), 9, rtol=0.01)
    np.testing.assert_allclose(
        functions["encoding"][0].as_py(), own.mean(0) * weights, atol=1e-5
    )

    flags = f"--warm_start={root}", *helpers.bind("train.max_steps=1", *helpers.LEAN)
    assert helpers.train(helpers.COMPACT, tmp_path / "warm", *flags) == 0
    said = capsys.readouterr().err
    assert "facts head is off" in said and "matching head is off" in said


def test_a_run_whitens_its_function_sketch_and_a_warm_start_keeps_that(
    two_levels, tmp_path
):
    first, second = tmp_path / "first", tmp_path / "second"
    settings = *helpers.LEAN, "train.max_steps=1"
    flags = helpers.bind(*settings, "Encoder.function_sketch=64")
    assert helpers.train(two_levels, first, *flags) == 0
    flags = f"--warm_start={first}", *helpers.bind(*settings)
    assert helpers.train(helpers.COMPACT, second, *flags) == 0
    ours, kept = (
        np.array(api.embed(two_levels, root, "function")["encoding"].to_pylist())
        for root in (first, second)
    )
    np.testing.assert_array_equal(ours[:, -64:], kept[:, -64:])

    def likeness(vectors):
        units = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)
        return np.mean(units @ units.T)

    functions = api.read_trace(two_levels, ranges=True)
    raw = np.array([function_sketch.of(function, 64) for function in functions])
    assert likeness(ours[:, -64:]) < likeness(raw) / 2


def test_the_usage_head_needs_a_usage(two_levels, tmp_path, capsys):
    flags = helpers.bind(*helpers.LEAN, "range_heads.usage=1")
    assert helpers.train(two_levels, tmp_path / "run", *flags) == 1
    assert "above 0 with range_heads.usage" in capsys.readouterr().err


def test_the_usage_depends_on_what_is_done_to_a_range_and_not_on_where():
    function = next(api.read_trace(helpers.ROOT / "traces/stb.tfrecord.gz", True))
    encoder = api.load_encoder("pretrained-general")
    inputs = encoder.renumber(function.padded(64), function.numbering)
    [before] = encoder.encode(inputs)

    def changes(*names):
        [after] = encoder.encode(inputs | {n: inputs[n] * 0 for n in names})
        return [not np.allclose(after[:, p], before[:, p]) for p in np.s_[:64, 64:112]]

    assert changes("use_def_freq", "use_def_pressure", "use_def_constant") == [1, 0]
    assert changes("use_def_write") == changes("use_def_user") == [1, 1]


def test_the_general_encoder_has_its_facts_first_and_converts_to_onnx(tmp_path):
    function = next(api.read_trace(helpers.ROOT / "traces/stb.tfrecord.gz", True))
    encoder = api.load_encoder("pretrained-general")
    inputs = encoder.renumber(function.padded(64), function.numbering)
    [encodings] = encoder.encode(inputs)
    mean, unit = range_heads._UNITS["range_accesses"]
    estimates = encodings[:, 0] * unit + mean
    [actual] = function.state["range_accesses"]
    assert np.abs(estimates - actual).mean() < np.abs(actual - actual.mean()).mean() / 2
    flags = "--root_dir=pretrained-general", f"--output_dir={tmp_path}", "--onnx"
    assert helpers.command("export_encoder", *flags) == 0
    session = onnxruntime.InferenceSession(tmp_path / "columns.onnx")
    [found] = session.run(["encoding"], {n: v[0] for n, v in inputs.items()})
    np.testing.assert_allclose(found, encodings, atol=1e-4)
