import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from compiler_opt.data import (
    batching,
    decisions,
    masking,
    ordering,
    pipeline,
    sharing,
    statistics,
)
from compiler_opt.trace import index
from tests import helpers


def one_pass(training, seed=1):
    return list(training.pipeline.batches(seed))


@pytest.mark.slow
def test_a_pass_depends_on_its_seed_alone(training):
    first, other = one_pass(training), one_pass(training, seed=2)
    helpers.assert_same(first, one_pass(training))
    assert not np.array_equal(first[0].current.action, other[0].current.action)


@pytest.mark.slow
def test_masks_are_fresh_each_pass(tmp_path, examples):
    single = examples[0]
    for feature_list in helpers.lists(single).values():
        del feature_list.feature[1:]
    training = helpers.prepare(helpers.write(tmp_path / "trace", [single]))
    [first], [second] = one_pass(training, 1), one_pass(training, 2)
    assert not np.array_equal(first.selected.places, second.selected.places)
    helpers.assert_same(first.unmasked().instructions, second.unmasked().instructions)


@pytest.mark.slow
def test_the_same_decisions_train_alike_however_they_are_stored(
    tmp_path, examples, training
):
    assert max(np.max(helpers.get(e, "instruction_count")) for e in examples) == 64
    for i, example in enumerate(examples):
        if i % 4:
            helpers.make_dense(example, width=64 + 16 * (i % 2))
        if i % 3:
            for name in helpers.instruction_features(example):
                helpers.put(example, f"lr_{name}", helpers.get(example, name))
                del helpers.lists(example)[name]
        helpers.put(example, "elapsed", helpers.get(example, "progress"))
    no_steps = tf.train.SequenceExample(context=examples[0].context)
    helpers.put(no_steps, "mask", [])
    folder = tmp_path / "träces and more"
    helpers.write(folder / "a.gz", [b"", *examples[2::3]], "")
    helpers.write(folder / "b", [*examples[1::3], no_steps], "ZLIB")
    helpers.write(folder / "c.tfrecord", examples[::3], "GZIP")
    (folder / "d.tfrecord").touch()
    helpers.assert_same(one_pass(helpers.prepare(folder)), one_pass(training))


@pytest.mark.slow
def test_a_new_feature_needs_no_code(tmp_path, examples):
    for example in examples:
        opcodes = helpers.get(example, "use_def_opcode")
        helpers.put(example, "use_def_depth", [v % 5 for v in opcodes])
        helpers.put(example, "use_def_is_odd", [v % 2 for v in opcodes])
    training = helpers.prepare(helpers.write(tmp_path / "trace", examples))
    channels = training.run.normalizer.instructions.channels
    inputs = one_pass(training)[0].instructions.features.numpy()
    assert np.unique(inputs[:, channels["use_def_is_odd"]]).tolist() == [0, 1]
    ranks = inputs[:, channels["use_def_depth"]][:, 0]
    assert np.unique(ranks).tolist() == [0, 0.25, 0.5, 0.75, 1]


@pytest.mark.parametrize("shards", [1, 50])
@pytest.mark.slow
def test_traces_larger_than_the_buffer_are_mixed_from_the_start(
    tmp_path, examples, shards
):
    for shard in range(shards):
        helpers.write(tmp_path / f"{shard:02}", examples[:2] * (100 // shards))
    entries = index.build([str(tmp_path)])

    def order(seed):
        stream = ordering.mixed(entries, iter, buffer_size=10, seed=seed)
        return [entries.index(entry) for entry in stream]

    first = order(seed=1)
    assert sorted(first) == list(range(200))
    assert {position // 50 for position in first[:25]} == {0, 1, 2, 3}
    assert first != order(seed=2)


@pytest.mark.slow
def test_streaming_gives_every_decision_with_the_same_masks(training):
    streamed = helpers.prepare(helpers.COMPACT, "data.shuffle_buffer = 40")

    def content(batches):
        actions = np.concatenate([batch.current.action for batch in batches])
        tokens = np.concatenate([batch.instructions.tokens for batch in batches])
        return np.sort(actions), np.sort(tokens[tokens > 0])

    first = one_pass(streamed)
    helpers.assert_same(first, one_pass(streamed))
    helpers.assert_same(content(first), content(one_pass(training)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "binding", ["", "data.shuffle_buffer = 40", "train.static_shapes = True"]
)
def test_a_pass_goes_on_exactly_from_any_step(monkeypatch, binding):
    # A static shape then cuts every batch into several steps.
    monkeypatch.setattr(statistics.Statistics, "batch_instructions", lambda *_: 0)
    data = helpers.prepare(helpers.COMPACT, binding).pipeline
    whole = list(data.inputs(seed=1))
    for done in {1, 2, len(whole) - 1}:
        start = sum(int(one.decisions) for one in whole[:done])
        helpers.assert_same(list(data.inputs(1, start)), whole[done:])


def labels(batches):
    return [a for b in batches for a in b.current.action[: b.decisions].numpy()]


@pytest.mark.slow
def test_another_batch_size_goes_on_with_the_same_decisions(training):
    smaller = helpers.prepare(helpers.COMPACT, "train.batch_size = 50").pipeline
    rest = [one.shares[0] for one in smaller.inputs(seed=1, start=64)]
    assert [int(batch.decisions) for batch in rest] == [36, 50, 24]
    assert labels(rest) == labels(one_pass(training))[64:]


@pytest.mark.slow
@pytest.mark.parametrize("buffer", [40, 999])
def test_workers_parse_different_functions_and_share_the_same_batches(
    training, monkeypatch, buffer
):
    run, entries = training.run, training.split.training
    parsed, real = [], decisions.to_arrays
    monkeypatch.setattr(
        decisions, "to_arrays", lambda *a: parsed.append(a[1]) or real(*a)
    )

    def one_worker(*place):
        batcher = batching.Batcher(run.vocabulary, run.normalizer, masking.Masking())
        settings = dataclasses.replace(run.data, shuffle_buffer=buffer)
        data = pipeline.Pipeline(
            entries, batcher, 64, settings, True, sharing.Sharing(*place)
        )
        return list(data.inputs(seed=1))

    workers = [one_worker(number, 2, 2) for number in range(2)]
    assert sorted(parsed) == sorted(entry.fingerprint for entry in entries)

    def content(batches):
        tokens = np.concatenate([batch.instructions.tokens for batch in batches])
        return sorted(labels(batches)), np.sort(tokens[tokens > 0])

    for alone, *parts in zip(one_worker(), *workers, strict=True):
        assert {int(part.decisions) for part in parts} == {int(alone.decisions)}
        shares = [batch for part in parts for batch in part.shares]
        helpers.assert_same(content(shares), content(alone.shares))
