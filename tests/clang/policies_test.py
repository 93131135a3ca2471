"""Exported policies, as LiteRT and LLVM's loader see them."""

import json
import shutil

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from compiler_opt.base import errors
from compiler_opt.clang import host, policies
from compiler_opt.export import converting, llvm_rules
from compiler_opt.runtime import tflite
from tests import compiling, helpers

MODEL = tflite.start((helpers.POLICY / "model.tflite").read_bytes())


@pytest.mark.slow
@hypothesis.given(st.data())
def test_any_input_gives_a_legal_column(data):
    run = MODEL.get_signature_runner()
    inputs = {
        name: data.draw(arrays.arrays(tensor["dtype"], tensor["shape"].tolist()))
        for name, tensor in run.get_input_details().items()
    }
    legal = data.draw(st.sets(st.integers(0, 32), min_size=1, max_size=4))
    inputs["mask"] = np.isin(np.arange(33), list(legal)).astype(np.int64)[None]
    assert run(**inputs)["index_to_evict"][0] in legal


def foreign(folder, choose, **further):
    """A policy as ml-compiler-opt saves one: without our metadata."""
    specs = {"mask": ([1, 33], tf.int64), "step_type": ([1], tf.int32), **further}
    traced = tf.function(
        lambda **inputs: {
            "index_to_evict": choose(tf.cast(inputs["mask"], tf.float32))
        },
        autograph=False,
    ).get_concrete_function(**{n: tf.TensorSpec(*s, n) for n, s in specs.items()})
    tf.saved_model.save(tf.Module(), str(folder), {"action": traced})
    converting.convert(folder, "action", "model.tflite")
    converting.write_output_spec(folder, ["index_to_evict"])
    return folder


def test_a_foreign_policy_runs_and_is_held_to_the_mask(compiler, tmp_path):
    first = foreign(tmp_path / "first", lambda mask: tf.argmax(mask, 1))
    assert llvm_rules.policy_violations(tmp_path / "first") == []
    assert (
        len(
            compiling.build(
                compiling.with_policy(compiler, first), tmp_path
            ).allocations()
        )
        == 2
    )

    illegal = foreign(tmp_path / "illegal", lambda mask: tf.argmin(mask, 1))
    with pytest.raises(
        errors.UserError, match=r"illegal chose column \d+, which is not"
    ):
        compiling.with_policy(compiler, illegal)

    wide = foreign(
        tmp_path / "wide", lambda m: tf.argmax(m, 1), progress=([1, 33], tf.float32)
    )
    assert llvm_rules.policy_violations(tmp_path / "wide") == [
        "LLVM offers no action_progress:0 of 132 bytes"
    ]
    with pytest.raises(errors.UserError, match="action_progress:0 as 33 of float32"):
        compiling.with_policy(compiler, wide)


def test_every_answer_is_checked_and_not_only_the_first(compiler, tmp_path):
    """This one obeys the mask until it meets a decision of the vector registers."""

    def choose(mask):
        has_16 = tf.cast(mask[:, 15], tf.int64)
        return tf.argmax(mask, 1) * (1 - has_16) + 31 * has_16

    way = compiling.with_policy(compiler, foreign(tmp_path / "late", choose))
    with pytest.raises(errors.UserError, match=r"late chose column 31, which is not"):
        compiling.build(way, tmp_path / "out")
    assert not (tmp_path / "out" / "module.o").exists()


def test_a_policy_that_samples_runs_with_a_warning(compiler, tmp_path, caplog):
    def draw(mask):
        return tf.random.categorical((mask - 1) * 1e9, 1)[:, 0]

    folder = foreign(tmp_path / "collect", draw)
    for _ in range(2):  # The second time, its bundle is in the cache.
        caplog.clear()
        way = compiling.with_policy(compiler, folder)
        assert f"{folder} samples its decisions (it has MULTINOMIAL)" in caplog.text
    assert len(compiling.build(way, tmp_path).allocations()) == 2


def test_the_compiler_computes_what_the_interpreter_does(compiler, tmp_path):
    folder = helpers.POLICY
    way, heard = compiling.with_policy(compiler, folder), compiling.Scripted()
    compiling.build(way, tmp_path, heard, compiling.ROUND_TRIP)
    reference = compiling.Reference(folder)
    asked = heard.questions[::8]
    assert len(asked) > 10 and len({question.proposal for question in asked}) > 3
    for question in asked:
        column, logits = reference.decide(question.lists, question.numbering)
        assert question.proposal == column
        np.testing.assert_allclose(
            question.lists["logits"], logits, rtol=1e-5, atol=1e-5
        )


def test_past_its_limit_a_function_goes_to_the_heuristic(
    compiler, tmp_path, monkeypatch
):
    monkeypatch.setattr(policies, "MAX_DECISIONS", 50)
    way, heard = compiling.with_policy(compiler, helpers.POLICY), compiling.Scripted()
    watched = compiling.build(way, tmp_path / "watched", heard)
    assert min(function.decisions for function in watched.allocations()) > 50
    for question in heard.questions:
        assert (question.proposal == host.HEURISTIC) == (question.step >= 50)
    # A real build computes no state past the limit, and must come to the same.
    real = compiling.build(way, tmp_path / "real", log=None)
    assert real.object_file.read_bytes() == watched.object_file.read_bytes()


def test_llvm_could_not_load_an_encoders_policy_or_a_reordered_spec(tmp_path):
    folder = shutil.copytree(helpers.POLICY, tmp_path / "policy")
    spec = folder / "output_spec.json"
    spec.write_text(json.dumps(json.loads(spec.read_text())[::-1]))
    encoding, order = llvm_rules.policy_violations(folder)
    assert "action_encoding:0" in encoding
    assert "does not start with one int64 index_to_evict" in order
