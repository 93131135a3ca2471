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
from compiler_opt.driver import advisors
from compiler_opt.export import converting, llvm_rules
from compiler_opt.runtime import tflite
from tests import compiling, helpers

MODEL = tflite.start((helpers.POLICY / "model.tflite").read_bytes())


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
    return advisors.load(str(folder)).new()


def test_a_foreign_policy_runs_and_is_held_to_the_mask(compiler, tmp_path):
    first = foreign(tmp_path / "first", lambda mask: tf.argmax(mask, 1))
    assert llvm_rules.policy_violations(tmp_path / "first") == []
    assert len(compiling.build(compiler, tmp_path, first).allocations) == 2

    illegal = foreign(tmp_path / "illegal", lambda mask: tf.argmin(mask, 1))
    with pytest.raises(
        errors.UserError, match=r"illegal chose column \d+, which is not"
    ):
        compiling.build(compiler, tmp_path, illegal)

    wide = foreign(
        tmp_path / "wide", lambda m: tf.argmax(m, 1), progress=([1, 33], tf.float32)
    )
    assert llvm_rules.policy_violations(tmp_path / "wide") == [
        "LLVM offers no action_progress:0 of 132 bytes"
    ]
    with pytest.raises(errors.UserError, match="action_progress:0 as 33 of float32"):
        compiling.build(compiler, tmp_path, wide)


def test_llvm_could_not_load_an_encoders_policy_or_a_reordered_spec(tmp_path):
    folder = shutil.copytree(helpers.POLICY, tmp_path / "policy")
    spec = folder / "output_spec.json"
    spec.write_text(json.dumps(json.loads(spec.read_text())[::-1]))
    encoding, order = llvm_rules.policy_violations(folder)
    assert "action_encoding:0" in encoding
    assert "does not start with one int64 index_to_evict" in order
