import dataclasses
import math

import numpy as np
import pytest
import tensorflow as tf

from compiler_opt import api
from compiler_opt.data import batching, masking, packing, pipeline, statistics
from tests import helpers


def one_pass(training, seed=1):
    return list(training.pipeline.batches(seed))


@pytest.mark.slow
def test_a_pass_depends_on_its_seed_alone():
    training = helpers.prepare(helpers.COMPACT)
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


@pytest.mark.slow
def test_traces_larger_than_the_buffer_are_mixed_evenly_however_they_are_stored(
    tmp_path, examples
):
    """The first half of the files has no labels, which the buffer cannot hide."""
    for copy in range(8):
        for example in examples:
            helpers.put(
                example, "progress", [v + 1 for v in helpers.get(example, "progress")]
            )
            if copy == 4:
                del helpers.lists(example)["index_to_evict"]
        helpers.write(tmp_path / "many" / str(copy), examples)
    records = [
        r
        for path in sorted(tmp_path.glob("many/*"))
        for r in tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
    ]
    helpers.write(tmp_path / "one", records[::-1])
    many, one = (
        helpers.prepare(tmp_path / name, "data.shuffle_buffer = 40")
        for name in ("many", "one")
    )
    first, second = labels(one_pass(many)), labels(one_pass(many, seed=2))
    assert first == labels(one_pass(one)) != second
    for part in np.array_split(np.array(first + second) < 0, 16):
        assert 0.38 < part.mean() < 0.62


@pytest.mark.slow
def test_threads_change_no_batch_and_only_packing_calls_python(training, monkeypatch):
    expected, called, real = one_pass(training), set(), tf.numpy_function
    monkeypatch.setattr(
        tf, "numpy_function", lambda f, *a, **k: called.add(f) or real(f, *a, **k)
    )
    monkeypatch.setattr(tf.data.Dataset, "from_generator", None)
    fresh = helpers.prepare(helpers.COMPACT)
    for fresh.pipeline.threads in (1, 3):
        helpers.assert_same(one_pass(fresh), expected)
    assert called == {packing.pack}
    records = fresh.pipeline.stored["decisions"].records(0)
    assert records.options().autotune.enabled is False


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
    whole = list(data.inputs([1]))
    for done in {1, 2, len(whole) - 1}:
        start = sum(one.examples for one in whole[:done])
        helpers.assert_same(list(data.inputs([1], start)), whole[done:])


def labels(batches):
    return [a for b in batches for a in b.current.action[: b.decisions].numpy()]


@pytest.mark.slow
def test_another_batch_size_goes_on_with_the_same_decisions(training):
    smaller = helpers.prepare(helpers.COMPACT, "train.batch_size = 50").pipeline
    rest = [one.batches[0]["decisions"] for one in smaller.inputs([1], start=64)]
    assert [int(batch.decisions) for batch in rest] == [36, 50, 24]
    assert labels(rest) == labels(one_pass(training))[64:]


@pytest.mark.slow
@pytest.mark.parametrize(("buffer", "static"), [(999, False), (40, True)])
def test_each_worker_stores_only_its_own_decisions_of_the_same_batches(
    training, tmp_path, buffer, static
):
    run, entries = training.run, training.split.training
    shape = (
        packing.StaticShape.holding(24, 0, run.vocabulary.schema) if static else None
    )

    def one_worker(*place):
        batcher = batching.Batcher(
            run.vocabulary,
            run.normalizer,
            masking.Masking(),
            1,
            shape if place else None,
        )
        settings = dataclasses.replace(run.data, shuffle_buffer=buffer)
        folder = tmp_path / str(place)
        options = {"place": pipeline.WorkerPlace(*place), "cache_dir": folder}
        own = pipeline.on_disk(
            "decisions", entries, batcher, 64, settings, True, **options
        )
        data = pipeline.Pipeline({"decisions": own}, place=options["place"])
        inputs = list(data.inputs([1]))
        return inputs, sum(p.stat().st_size for p in folder.rglob("*.tfrecord"))

    alone, whole_size = one_worker()
    workers, sizes = zip(*(one_worker(number, 2, 2) for number in (0, 1)), strict=True)
    assert max(sizes) < 0.65 * whole_size

    def content(inputs):
        batches = [batch["decisions"] for one in inputs for batch in one.batches]
        tokens = np.concatenate([batch.instructions.tokens for batch in batches])
        return sorted(labels(batches)), np.sort(tokens[tokens > 0])

    steps = list(zip(*workers, strict=True))
    assert (len(steps) > len(alone)) == static  # The shape cuts each batch.
    for one in alone:
        parts = []
        while sum(part.examples for part in parts[::2]) < one.examples:
            parts += steps.pop(0)
            assert parts[-1].examples == parts[-2].examples
        helpers.assert_same(content(parts), content([one]))


@pytest.mark.slow
@pytest.mark.parametrize("binding", ["data.streak = 4", "train.static_shapes = True"])
def test_an_epoch_has_each_decision_and_each_live_range_once(binding):
    sizes = "train.batch_size = 4", "data.ranges_per_decision = 8"
    data = helpers.prepare(helpers.RANGES, binding, *sizes).pipeline
    whole = list(data.inputs([1]))
    assert sum(one.examples for one in whole) == data.examples == 11 + 466
    assert len(whole) == math.ceil(11 / 4 + 466 / 32)
    for kind, width, total in (("decisions", 33, 11), ("ranges", 1, 466)):
        batches = [one.batches[0][kind] for one in whole]
        assert {batch.current.legal.shape[1] for batch in batches} == {width}
        assert sum(int(batch.decisions) for batch in batches) == total
    lengths = [
        np.bincount(b.instructions.flat_owners())[b.instructions.columns[: b.decisions]]
        for b in batches
    ]
    stored = [f.counts[0] for f in api.read_trace(helpers.RANGES, ranges=True)]
    assert sorted(np.concatenate(lengths)[:, 0]) == sorted(np.concatenate(stored))
    helpers.assert_same(list(data.inputs([1], start=3 * data.batch_size)), whole[3:])
