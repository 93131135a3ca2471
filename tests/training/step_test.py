import functools
import re

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import config

from compiler_opt.training import checkpoints, devices
from tests import helpers

# Adam's first step is about the learning rate whatever the gradient. With a large
# epsilon it is proportional, so that weights show a wrong gradient, not rounding.
LINEAR = "Adam.epsilon = 1.0"


def train_a_pass(training, learning_rate=0.1):
    inputs = training.pipeline.inputs([1])
    return training.step.read([training.step(one, learning_rate) for one, _ in inputs])


@functools.cache
def plain(*bindings):
    """The results and the weights of a pass on one device, in free shapes."""
    training = helpers.prepare(helpers.COMPACT, *bindings)
    return train_a_pass(training), training.step.model.get_weights()


def assert_trains_like_plain(training, *bindings):
    results, weights = plain(*bindings)
    ours = tf.nest.flatten(train_a_pass(training))
    np.testing.assert_allclose(ours, tf.nest.flatten(results), rtol=1e-4)
    for a, b in zip(training.step.model.get_weights(), weights, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


@pytest.mark.slow
def test_static_shapes_compile_once_and_train_like_free_ones():
    static = helpers.prepare(helpers.COMPACT, LINEAR, "train.static_shapes = True")
    assert_trains_like_plain(static, LINEAR)
    function = static.step.function
    assert function.experimental_get_tracing_count() == 1
    assert function.get_concrete_function().function_def.attr["_XlaMustCompile"].b
    # XLA compiles again for new shapes, or new values that a shape depends on.
    programs = {
        function.experimental_get_compiler_ir([{"decisions": batch}], 0.1)("hlo")
        for batch in list(static.pipeline.batches(seed=2))[-2:]
    }
    assert len(programs) == 1


@pytest.mark.slow
def test_deterministic_ops_are_asked_for_and_train_alike(request):
    assert not config.is_op_determinism_enabled()
    request.addfinalizer(config.disable_op_determinism)
    exact = helpers.prepare(helpers.COMPACT, LINEAR, "train.deterministic = True")
    assert config.is_op_determinism_enabled()
    assert_trains_like_plain(exact, LINEAR)


@pytest.mark.slow
def test_a_batch_that_overflows_the_static_shape_is_split_not_cut(
    monkeypatch, training
):
    monkeypatch.setattr(
        "compiler_opt.data.statistics.Statistics.batch_instructions", lambda *_: 0
    )
    tight = helpers.prepare(helpers.COMPACT, "train.static_shapes = True")
    parts, whole = (list(t.pipeline.batches(seed=1)) for t in (tight, training))
    assert len(parts) > 2 * len(whole)
    assert len({str(tf.nest.map_structure(tf.shape, batch)) for batch in parts}) == 1

    def content(batches):
        actions = np.concatenate([b.current.action[: b.decisions] for b in batches])
        tokens = np.concatenate([b.instructions.tokens for b in batches])
        selected = np.concatenate([b.selected.tokens for b in batches])
        return actions, np.sort(tokens[tokens > 0]), np.sort(selected[selected > 0])

    helpers.assert_same(content(parts), content(whole))


@pytest.mark.slow
@pytest.mark.parametrize("static", [False, True])
def test_two_replicas_train_like_one(static):
    # The last of the 174 decisions has a batch to itself, so one replica gets none.
    bindings = LINEAR, "train.batch_size = 173"
    spread = helpers.prepare(
        helpers.COMPACT,
        *bindings,
        f"train.static_shapes = {static}",
        on=devices.local(2),
    )
    sizes = [
        [int(b["decisions"].decisions) for b in i.batches]
        for i in spread.pipeline.inputs([1])
    ]
    assert sizes == [[87, 86], [1, 0]]
    assert_trains_like_plain(spread, *bindings)


@pytest.mark.slow
def test_gradients_are_clipped_to_the_global_norm():
    bindings = [LINEAR, "Adam.beta_1 = 0", "Adam.beta_2 = 0", "train.clip_norm = 0.01"]
    training = helpers.prepare(helpers.COMPACT, *bindings, *helpers.LEAN)
    before = training.step.model.get_weights()
    result = helpers.step(training, [next(training.pipeline.batches(seed=1))], 0.5)
    moves = [
        a - b for a, b in zip(training.step.model.get_weights(), before, strict=True)
    ]
    assert result.gradient_norm > 1
    assert float(tf.linalg.global_norm(moves)) == pytest.approx(0.5 * 0.01, rel=0.01)


@pytest.mark.slow
def test_a_head_of_weight_0_is_not_built_and_nothing_is_masked_for_it():
    off = ["loss_weights.mlm = 0", "loss_weights.next_state = 0"]
    training = helpers.prepare(helpers.COMPACT, *off, "train.weight_decay = 0.1")
    before = checkpoints.weights_of(training.step.model)
    assert set(train_a_pass(training)[0].sums) == {"cur_state", "action", "next_action"}
    after = checkpoints.weights_of(training.step.model)
    layers = {name.partition("/")[0] for name in before}
    assert layers == {"encoder", "cur_state", "action", "next_action"}
    assert not any(
        np.array_equal(before[name], after[name]) for name in before if "kernel" in name
    )
    graph = training.step.function.get_concrete_function().graph
    scopes = {
        re.sub(r"_\d+$", "", p)
        for o in graph.get_operations()
        for p in o.name.split("/")
    }
    assert "next_action" in scopes and not scopes & {"mlm", "next_state"}
    assert not np.any(next(training.pipeline.batches(seed=1)).selected.tokens)


@pytest.mark.slow
def test_mixed_precision_multiplies_in_bfloat16_and_keeps_float32_weights():
    mixed = helpers.prepare(
        helpers.COMPACT, LINEAR, "train.precision = 'mixed_bfloat16'"
    )
    for ours, exact in zip(train_a_pass(mixed), plain(LINEAR)[0], strict=True):
        assert float(ours.gradient_norm) == pytest.approx(
            float(exact.gradient_norm), rel=0.05
        )
        for head, sums in ours.sums.items():
            assert float(sums.loss) == pytest.approx(
                float(exact.sums[head].loss), rel=0.03
            )
    graph = mixed.step.function.get_concrete_function().graph
    products = {
        op.outputs[0].dtype for op in graph.get_operations() if "MatMul" in op.type
    }
    assert products == {tf.bfloat16}
    assert {weight.dtype for weight in mixed.step.model.weights} == {"float32"}
    assert mixed.local_model.encoder.compute_dtype == "float32"
