"""Ten faults that an obvious implementation has, with a test for each.

1. The encoder sees the original opcode, or a feature that gives it away. For example,
   `use_def_is_hint` is set only on `COPY`.
2. The action's softmax runs over an axis of length 1, so its loss is always 0.
3. Illegal columns or padding count in a loss, a metric or attention.
4. The prefix `use_def_` matches `use_def_density`, so a target becomes an input.
5. Tokens are raw opcode numbers, and the mask token collides with one.
6. Logits are computed at every position.
7. NaN reaches a loss.
8. The next decision is taken from another function, or the last one is dropped.
9. A batch is one stretch of neighbours, or neighbours are split between training and
   validation.
10. An accuracy is given without its baseline.
"""

import numpy as np
import pytest
import tensorflow as tf

from compiler_opt.pretraining import evaluation
from compiler_opt.schema import metric_tables as metric_tables_lib
from compiler_opt.schema import opcodes
from tests import helpers

EVERYTHING = "train.batch_size = 999"


def sums_of(training, batch):
    return training.step.model.measure(training.step.model(batch), batch)


@pytest.mark.slow
def test_1_the_encoder_sees_neither_a_masked_opcode_nor_what_gives_it_away(
    tmp_path, examples
):
    for example in examples:
        numbers = helpers.get(example, "use_def_opcode")
        helpers.put(example, "use_def_kind", [values % 7 for values in numbers])
    training = helpers.prepare(helpers.write(tmp_path / "trace", examples), EVERYTHING)
    [batch] = training.pipeline.batches(seed=1)
    real = batch.selected.tokens != opcodes.PADDING
    places = batch.selected.places[real].numpy()
    shown = batch.instructions.tokens.numpy()[places]
    assert np.mean(shown == opcodes.MASK) == pytest.approx(0.8, abs=0.03)

    channels = training.run.normalizer.instructions.channels
    inputs, originals = (
        batch.instructions.features.numpy(),
        batch.selected.features[real],
    )
    for name in ("use_def_is_hint", "use_def_kind"):
        assert np.any(originals[:, channels[name]])
        assert not inputs[places, channels[name]].any()
        assert inputs[:, channels[name]].any()
    visible = channels["use_def_is_def"]
    np.testing.assert_array_equal(inputs[places, visible], originals[:, visible])

    # The predictions must not change with the answers.
    other = batch.selected._replace(
        tokens=batch.selected.tokens[::-1], features=batch.selected.features[::-1]
    )
    model = training.step.model
    helpers.assert_same(model(batch), model(batch._replace(selected=other)))


def test_2_the_action_softmax_runs_over_the_legal_columns(training, batch):
    model = training.run.new_model()
    for head in ("action", "next_action"):
        kernel = model.objective.on[head].layer.out.kernel
        kernel.assign(tf.zeros_like(kernel))
    sums = model.measure(model(batch), batch)
    for head, targets in (("action", batch.current), ("next_action", batch.next)):
        choices = np.sum(targets.legal, axis=1)[targets.action >= 0]
        assert float(sums[head].loss) == pytest.approx(np.log(choices).sum(), rel=1e-5)


def test_3_illegal_columns_and_padding_count_nowhere(training, batch):
    empty = batch.instructions.tokens == opcodes.PADDING
    filler = batch.current.slots == tf.size(batch.current.legal)
    assert np.any(empty) and np.any(filler)
    noisy = batch._replace(
        instructions=batch.instructions._replace(
            tokens=tf.where(empty, 9, batch.instructions.tokens),
            features=tf.where(empty[:, None], 50.0, batch.instructions.features),
        ),
        current=batch.current._replace(
            state=tf.where(filler[:, None], 50.0, batch.current.state)
        ),
    )
    sums = sums_of(training, batch)
    helpers.assert_same(sums_of(training, noisy), sums)
    assert sums["cur_state"].weight == np.sum(batch.current.legal)
    assert sums["next_state"].weight == np.sum(batch.next.legal)
    chances = tf.nn.softmax(training.step.model(batch)["action"]).numpy()
    assert not chances[~batch.current.legal].any()


def test_4_use_def_density_is_a_target_and_no_input(training):
    normalizer = training.run.normalizer
    assert "use_def_density" in normalizer.state.channels
    assert "use_def_density" not in normalizer.instructions.channels
    assert "use_def_freq" in normalizer.instructions.channels


@pytest.mark.slow
def test_5_tokens_are_few_and_no_opcode_number_is_the_mask(tmp_path, examples):
    for example in examples:
        helpers.renumber(example, 17_999 - 20, "99.0.0")  # COPY becomes 17,999.
    training = helpers.prepare(helpers.write(tmp_path / "trace", examples), EVERYTHING)
    vocabulary = training.run.vocabulary.opcodes
    names = {name for e in examples for name in helpers.opcode_names(e).values()}
    assert training.step.model.encoder.opcode_embedding.shape[0] == len(names) + 3
    [batch] = training.pipeline.batches(seed=1)
    tokens = batch.unmasked().instructions.tokens.numpy()
    numbers = np.concatenate(
        [v for e in examples for v in helpers.get(e, "use_def_opcode")]
    )
    assert np.sum(tokens == vocabulary.token("COPY")) == np.sum(numbers == 17_999) > 0
    assert not np.isin(tokens, [opcodes.MASK, opcodes.UNKNOWN]).any()


def test_6_logits_are_computed_only_at_selected_positions(training, batch):
    selected = np.count_nonzero(batch.selected.tokens)
    opcode_count = len(training.run.vocabulary.opcodes.names)
    graph = (
        tf.function(lambda: training.step.model(batch)).get_concrete_function().graph
    )
    logits = [
        tensor.shape.num_elements() // opcode_count
        for operation in graph.get_operations()
        for tensor in operation.outputs
        if operation.type == "MatMul" and tensor.shape[-1] == opcode_count
    ]
    assert len(logits) == 1
    assert selected <= logits[0] <= 1.07 * selected


@pytest.mark.slow
def test_7_nan_and_infinity_never_reach_a_loss(tmp_path, examples):
    assert any(np.isnan(helpers.get(e, "use_def_density")).any() for e in examples)
    for i, value in enumerate((np.nan, np.inf, -np.inf, 3e38)):
        for name in (
            "use_def_freq",
            "progress",
            "liverange_size",
            "max_stage",
            "is_hint",
        ):
            steps = helpers.get(examples[i], name)
            helpers.put(examples[i], name, [np.full(v.shape, value) for v in steps])
    training = helpers.prepare(
        helpers.write(tmp_path / "trace", examples),
        EVERYTHING,
        "normalization.state_terms = ['rank', 'root', 'z_score']",
        "normalization.instruction_terms = ['rank', 'root', 'z_score']",
    )
    result = helpers.step(training, list(training.pipeline.batches(seed=1)), 1e-3)
    assert np.isfinite(tf.nest.flatten(result)).all()


@pytest.mark.slow
@pytest.mark.parametrize(("shift", "streak"), [(1, 1), (3, 2), (3, 8)])
def test_8_next_stays_within_a_function_and_last_decisions_stay(
    examples, shift, streak
):
    training = helpers.prepare(
        helpers.COMPACT,
        EVERYTHING,
        f"data.next_shift = {shift}",
        f"data.streak = {streak}",
    )
    [batch] = training.pipeline.batches(seed=1)
    channel = training.run.normalizer.state.channels["progress"].start

    def progress_rank(values):
        return float(training.run.normalizer.state.feature("progress", values)[0, 0])

    expected = []
    for example in examples:
        steps = [
            (np.flatnonzero(mask).tolist(), int(action[0]), progress_rank(progress))
            for mask, action, progress in zip(
                *(
                    helpers.get(example, n)
                    for n in ("mask", "index_to_evict", "progress")
                ),
                strict=True,
            )
        ]
        expected += zip(steps, steps[shift:] + [([], -1, 0)] * shift, strict=False)

    def steps_in(targets):
        ranks = np.zeros(len(targets.action) + 1)
        ranks[targets.slots // 33] = targets.state[:, channel]
        legal = [np.flatnonzero(mask).tolist() for mask in targets.legal]
        return zip(legal, targets.action.numpy().tolist(), ranks[:-1], strict=True)

    found = zip(steps_in(batch.current), steps_in(batch.next), strict=True)
    assert sorted(found) == sorted(expected)


@pytest.mark.slow
def test_9_a_batch_draws_on_the_whole_trace_and_a_split_keeps_functions_whole(tmp_path):
    examples = helpers.read(helpers.ROOT / "traces" / "lz4.tfrecord.gz")
    examples = [e for e in examples if "kind" not in e.context.feature]  # Decisions.
    for number, example in enumerate(
        examples
    ):  # Marks each decision with its function.
        helpers.put(
            example, "progress", [[float(number)]] * helpers.count_decisions([example])
        )
    trace = helpers.write(tmp_path / "trace", examples)
    training = helpers.prepare(
        trace, "train.batch_size = 256", "data.validation_fraction = 0.1"
    )
    channel = training.run.normalizer.state.channels["progress"].start
    batch = next(training.pipeline.batches(seed=1))
    functions = np.unique(batch.current.state[:, channel]).size
    assert functions > 0.6 * len(training.split.training)

    trained, held_out = (
        {entry.place.record for entry in part}
        for part in (training.split.training, training.split.validation)
    )
    assert held_out and not trained & held_out
    assert training.pipeline.examples == helpers.count_decisions(
        examples[i] for i in trained
    )


@pytest.mark.slow
def test_10_every_accuracy_stands_beside_its_baseline(training, examples):
    evaluator = evaluation.Evaluator(
        training.run, training.step.model, training.split.training
    )
    figures, scalars = evaluator()
    actions = [np.ravel(helpers.get(example, "index_to_evict")) for example in examples]
    numbers = np.concatenate(
        [v for e in examples for v in helpers.get(e, "use_def_opcode")]
    )
    assert figures["action_majority_accuracy"] == np.mean(np.concatenate(actions) == 32)
    later = np.concatenate([values[1:] for values in actions])
    assert figures["next_action_majority_accuracy"] == np.mean(later == 32)
    commonest = np.bincount(numbers).max() / numbers.size
    assert figures["mlm_majority_accuracy"] == pytest.approx(commonest, abs=0.04)

    rows = metric_tables_lib.table(figures).splitlines()
    for head in ("action", "next_action", "mlm"):
        ours, trivial = (
            figures[f"{head}_accuracy"],
            figures[f"{head}_majority_accuracy"],
        )
        assert any(f"{ours:.1%}   majority {trivial:.1%}" in row for row in rows)
        assert scalars[f"majority_accuracy/{head}"] == trivial
