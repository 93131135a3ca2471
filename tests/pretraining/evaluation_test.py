import collections

import numpy as np
import pytest

from compiler_opt.data import batching, masking
from compiler_opt.pretraining import evaluation
from compiler_opt.schema import opcodes
from compiler_opt.trace import index
from tests import helpers


def evaluate(training, trace):
    entries = index.build([str(trace)])
    return evaluation.Evaluator(training.run, training.step.model, entries)()[0]


@pytest.fixture(scope="module")
def figures(training):
    return evaluate(training, helpers.COMPACT)


def test_the_least_frequency_baseline(figures, examples):
    hits = []
    for example in examples:
        names = ("mask", "instruction_count", "use_def_freq", "index_to_evict")
        for mask, counts, frequency, [action] in zip(
            *(helpers.get(example, name) for name in names), strict=True
        ):
            if action != 32:
                columns = np.split(frequency.astype(float), counts.cumsum())
                least = min(np.flatnonzero(mask[:32]), key=lambda c: columns[c].sum())
                hits.append(least == action)
    assert figures["evictions"] == len(hits)
    assert figures["least_frequency_accuracy_on_evictions"] == np.mean(hits)


def test_accuracy_on_evictions(figures, training):
    hits = []
    for batch in training.pipeline.batches(seed=1):
        logits = training.step.model(batch.unmasked())["action"].numpy()
        action = batch.current.action.numpy()
        choices = np.stack([logits.argmax(1), logits[:, :32].argmax(1)], axis=1)
        hits += (choices == action[:, None])[action != 32].tolist()
    names = ("action_accuracy_on_evictions", "register_accuracy_on_evictions")
    assert [figures[name] for name in names] == np.mean(hits, axis=0).tolist()


@pytest.mark.slow
def test_the_lookup_and_mean_baselines(figures, training):
    run = training.run
    batcher = batching.Batcher(run.vocabulary, run.normalizer, masking.Masking())
    batch = helpers.in_order(training.split.training, batcher, run.data)
    state = batch.current.state[: np.sum(batch.current.legal)].numpy()
    assert figures["cur_state_mean_mse"] == pytest.approx(
        state.var(axis=0).mean(), rel=1e-4
    )

    channels = run.normalizer.instructions.channels
    flags = [channels[n].start for n in run.vocabulary.flags - {"use_def_is_hint"}]
    plain = batch.unmasked().instructions
    tokens, patterns = (
        plain.tokens.numpy(),
        list(map(tuple, plain.features.numpy()[:, flags])),
    )
    table = collections.defaultdict(collections.Counter)
    for pattern, token in zip(patterns, tokens, strict=True):
        table[pattern][token] += token != opcodes.PADDING
    shown = batch.instructions.tokens.numpy()
    hits = [
        tokens[i]
        == (
            table[patterns[i]].most_common(1)[0][0]
            if shown[i] == opcodes.MASK
            else shown[i]
        )
        for i in batch.selected.places[batch.selected.tokens > 0].numpy()
    ]
    assert figures["mlm_lookup_accuracy"] == pytest.approx(np.mean(hits), abs=0.003)


@pytest.mark.slow
def test_masking_is_the_reference_whatever_the_run_trained_with(figures):
    other = helpers.prepare(
        helpers.COMPACT,
        "masking.rate = 0.9",
        "masking.visible_features = ['use_def_is_hint']",
    )
    assert evaluate(other, helpers.COMPACT) == figures


@pytest.mark.slow
def test_actions_are_judged_on_unmasked_input(figures, training, monkeypatch):
    monkeypatch.setattr(evaluation, "_SEED", 1)
    other = evaluate(training, helpers.COMPACT)
    assert other["action_loss"] == figures["action_loss"]
    assert other["mlm_loss"] != figures["mlm_loss"]


@pytest.mark.slow
def test_unknown_opcodes_are_missed_and_no_labels_give_no_figure(
    tmp_path, training, examples
):
    for example in examples:
        names = example.context.feature["opcode_names"].bytes_list.value
        names[:] = [b"NEW_" + name for name in names]
        del helpers.lists(example)["index_to_evict"]
    figures = evaluate(training, helpers.write(tmp_path / "trace", examples))
    assert figures["unknown_opcode_rate"] == 1
    assert figures["mlm_accuracy"] == figures["mlm_lookup_accuracy"] == 0
    assert figures["action_accuracy"] is figures["next_state_mse"] is None
    assert figures["cur_state_mse"] > 0
