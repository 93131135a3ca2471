import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import interpreter as litert
from tensorflow.python.eager import context

from compiler_opt import api
from compiler_opt.base import errors
from compiler_opt.clang import opcode_table
from compiler_opt.data import batching, masking
from compiler_opt.export import exporter, numbering, parity
from compiler_opt.model import layouts
from compiler_opt.pretraining import run as run_lib
from compiler_opt.runs import folders
from compiler_opt.runtime import tflite
from compiler_opt.trace import index
from compiler_opt.training import checkpoints
from tests import helpers


@pytest.fixture
def decisions():
    """Dense inputs straight from another producer's file, [decisions, 33, 64]."""
    example = helpers.read(helpers.DENSE)[0]
    names = helpers.instruction_features(example)
    return {
        name: np.reshape(helpers.get(example, name), (-1, 33, 64)) for name in names
    }


def runner(path):
    signature = litert.Interpreter(str(path)).get_signature_runner("serving_default")
    return lambda inputs: signature(**inputs)["encoding"]


def test_all_three_forms_give_the_encodings_that_training_sees(
    trained, export, decisions
):
    run = run_lib.load(folders.RunFolder(trained[0]))
    model = run.new_model()
    checkpoints.restore(checkpoints.find(run.folder, "best"), model)
    batcher = batching.Batcher(run.vocabulary, run.normalizer, masking.Masking(rate=0))
    batch = helpers.in_order(index.build([str(helpers.COMPACT)])[:1], batcher, run.data)
    packed, legal = batch.instructions, batch.current.legal.numpy()
    layout = layouts.Packed(packed.owners, packed.positions, len(packed.repeats))
    encodings = model.encoder(packed.tokens, packed.features, layout=layout)[1]
    encodings = np.pad(encodings, [[0, 1], [0, 0]])[packed.columns]

    saved = tf.saved_model.load(str(export)).signatures["serving_default"]
    whole, columns = runner(export / "model.tflite"), runner(export / "columns.tflite")
    for step, expected in enumerate(encodings):
        inputs = {name: values[step : step + 1] for name, values in decisions.items()}
        actual = whole(inputs)
        assert (actual.shape, actual.dtype) == ((1, 33, 8), np.float32)
        assert not actual[0, ~legal[step]].any()
        assert actual[0, legal[step]].all()
        np.testing.assert_allclose(actual[0], expected, atol=1e-4)
        np.testing.assert_allclose(saved(**inputs)["encoding"][0], expected, atol=1e-4)
        for column in np.flatnonzero(legal[step]):
            length = np.count_nonzero(inputs["use_def_opcode"][0, column])
            alone = columns({n: v[0, [column], :length] for n, v in inputs.items()})
            np.testing.assert_allclose(alone[0], expected[column], atol=1e-4)


@pytest.mark.parametrize("name", ["model.tflite", "columns.tflite"])
def test_any_number_that_is_not_in_the_vocabulary_is_unknown(export, decisions, name):
    model = runner(export / name)
    inputs = {
        n: v[:1] if name == "model.tflite" else v[0] for n, v in decisions.items()
    }

    def encode(number):
        numbers = inputs["use_def_opcode"].copy()
        numbers[..., 32, 0] = number
        return model(inputs | {"use_def_opcode": numbers})

    known = json.loads((export / "metadata.json").read_text())["opcode_numbers"]
    assert 3 not in known.values()
    unknown = encode(3)
    assert np.abs(unknown - encode(known["COPY"])).max() > 1e-3
    wraps_to_copy = 2**32 + known["COPY"]
    for number in (
        -1,
        max(known.values()) + 1,
        10**6,
        wraps_to_copy,
        2**63 - 1,
        -(2**63),
    ):
        np.testing.assert_array_equal(encode(number), unknown)


def test_columns_reads_the_first_64_instructions_of_a_longer_column(export, decisions):
    columns = runner(export / "columns.tflite")
    long = {name: np.resize(v[0, 32, :2], (1, 80)) for name, v in decisions.items()}
    np.testing.assert_array_equal(
        columns(long), columns({n: v[:, :64] for n, v in long.items()})
    )


def test_metadata_and_input_types(export, examples):
    metadata = json.loads((export / "metadata.json").read_text())
    assert metadata["format_version"] == 1
    assert (metadata["target"], metadata["llvm_version"]) == (
        "x86_64-pc-linux-gnu",
        "22.1.8",
    )
    assert metadata["opcode_numbers"]["COPY"] == 20
    assert set(metadata["opcode_numbers"]) == set(metadata["opcode_names"])
    signature = litert.Interpreter(str(export / "model.tflite")).get_signature_runner()
    for name, details in signature.get_input_details().items():
        expected = "float32" if name == "use_def_freq" else "int64"
        assert np.dtype(details["dtype"]).name == metadata["inputs"][name] == expected
        assert details["shape"].tolist() == [1, 33, 64]
    assert set(metadata["inputs"]) == set(helpers.instruction_features(examples[0]))


@pytest.mark.slow
def test_the_default_model_exports_unseen_opcodes_and_a_wrong_export_fails(
    compiler, examples, tmp_path, monkeypatch
):
    version = ".".join(map(str, compiler.clang.version))
    table = opcode_table.read(compiler.clang, "x86_64-pc-linux-gnu")
    numbers = {name: number for number, name in table.names.items()}
    for example in examples:  # As the installed clang would have written them.
        new = {old: numbers[n] for old, n in helpers.opcode_names(example).items()}
        helpers.renumber(example, new.get, version)
    trace = helpers.write(tmp_path / "trace", examples)
    training = helpers.prepare(trace, "include 'default.gin'")
    run, encoder = training.run, training.local_model.encoder
    vocabulary = numbering.with_all_opcodes(run.vocabulary, encoder)
    writer = exporter.Exporter(encoder, vocabulary, run.normalizer, run.sample)
    writer.export([tmp_path / "good"], epoch=0, step=0)

    exported = api.load_encoder(tmp_path / "good")
    unseen = ["VADDPSYrm", "VADDPSYrr", "SUB16rm"]
    assert not set(unseen) & set(run.vocabulary.opcodes.names)
    inputs = {name: np.ones((4, 1)) for name in exported.inputs}
    inputs["use_def_opcode"][:, 0] = [-1, *map(exported.opcode_numbers.get, unseen)]
    assert len(np.unique(exported.encode(inputs).round(3), axis=0)) == 4

    # The second export converts nothing: it writes the weights into the first's files.
    encoder.set_weights([w * 1.1 + 0.01 * (w != 0) for w in encoder.get_weights()])
    with monkeypatch.context() as patch:
        patch.delattr(exporter, "convert_encoder")
        writer.export([tmp_path / "patched"], epoch=1, step=1)
    exporter.convert_encoder(shutil.copytree(tmp_path / "patched", tmp_path / "anew"))
    patched, anew = (api.load_encoder(tmp_path / n) for n in ("patched", "anew"))
    np.testing.assert_allclose(patched.encode(inputs), anew.encode(inputs), atol=1e-5)
    assert not np.allclose(patched.encode(inputs), exported.encode(inputs), atol=1e-2)

    # The traced signatures keep the old behaviour, so they now differ from Keras.
    monkeypatch.setattr(encoder, "blocks", [])
    with pytest.raises(errors.UserError, match="LiteRT and Keras differ"):
        writer.export([tmp_path / "bad"], epoch=0, step=0)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "anew",
        "good",
        "patched",
        "trace",
    ]


def test_an_export_passes_where_the_default_device_multiplies_in_tf32(
    trained, tmp_path, monkeypatch
):
    run = run_lib.load(folders.RunFolder(trained[0]))
    model, real = run.new_model(), tf.matmul
    checkpoints.restore(checkpoints.find(run.folder, "best"), model)
    writer = exporter.Exporter(
        model.encoder, run.vocabulary, run.normalizer, run.sample
    )

    def on_a_gpu(a, b, *rest, **options):
        if tf.executing_eagerly() and "CPU" not in context.context().device_name:
            ten_bits = (
                tf.bitcast(x, tf.int32).numpy() + 0x1000 & ~0x1FFF for x in (a, b)
            )
            a, b = (bits.view(np.float32) for bits in ten_bits)
        return real(a, b, *rest, **options)

    monkeypatch.setattr(tf, "matmul", on_a_gpu)
    check = parity.Check(run.sample, run.vocabulary, run.normalizer)
    writer.export([tmp_path / "export"], 0, 0)
    models = (
        tflite.Model(tmp_path / "export" / n)
        for n in ("columns.tflite", "model.tflite")
    )
    assert check.largest_difference(model.encoder, *models) > parity.TOLERANCE


def test_no_export_holds_instructions_of_its_training_code(export):
    bundled = (helpers.ROOT / "compiler_opt" / "pretrained").rglob("origin.npz")
    for path in (export / "origin.npz", *bundled):
        with np.load(path) as origin:
            assert set(origin) == {"format_version", "vocabulary", "config"}
