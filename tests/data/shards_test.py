import pytest

from compiler_opt.base import errors
from compiler_opt.data import (
    selection,
    settings,
    statistics,
    streak_format,
    vocabulary_builder,
)
from compiler_opt.trace import index_cache, parsing
from tests import helpers


@pytest.fixture
def cached(tmp_path):
    """Returns a streamed pipeline, with a cache in tmp_path/cache."""

    def make(*bindings, trace=helpers.COMPACT):
        folder = f"train.cache_dir = {str(tmp_path / 'cache')!r}"
        return helpers.prepare(
            trace, "data.shuffle_buffer = 40", folder, *bindings
        ).pipeline

    return make


@pytest.mark.slow
def test_later_passes_and_runs_parse_nothing_and_get_the_same_batches(
    cached, monkeypatch
):
    plain = cached("train.cache_dir = None")
    expected = [list(plain.batches(seed)) for seed in (1, 2)]
    first = cached()
    helpers.assert_same(list(first.batches(1)), expected[0])
    monkeypatch.setattr(streak_format.Format, "encode", None)
    helpers.assert_same(list(first.batches(2)), expected[1])  # With its own masks.
    helpers.assert_same(list(cached().batches(1)), expected[0])


@pytest.mark.slow
def test_the_key_follows_the_records_the_tokens_and_the_streaks(
    cached, tmp_path, examples
):
    def files(*bindings):
        trace = helpers.write(tmp_path / "trace", examples)
        cached(*bindings, trace=trace).prepare()
        return len(list(tmp_path.glob("cache/*.shards")))

    assert files() == files("train.seed = 1", "vocabulary.num_buckets = 7") == 1
    assert files("vocabulary.min_opcode_count = 7") == 2
    assert files("data.next_shift = 2") == 3
    del helpers.lists(examples[0])["index_to_evict"]  # The vocabulary stays the same.
    assert files() == 4


@pytest.mark.slow
def test_a_file_that_is_half_written_or_damaged_is_made_again(cached, tmp_path, caplog):
    data = cached()
    expected = list(data.batches(1))
    [path] = tmp_path.glob("cache/*.shards/0001.tfrecord")
    whole = path.read_bytes()
    # The last is cut between two records, which TensorFlow does not notice.
    for damaged in (whole[:9000], whole[:9000] + b"junk" + whole[9004:], b""):
        path.write_bytes(damaged)
        with pytest.raises(errors.UserError, match="changed while it was in use"):
            list(data.batches(1))
        path.parent.with_name(f".{path.parent.name}.0123abcd.tmp").mkdir()
        caplog.clear()
        del data.stored["decisions"].paths
        helpers.assert_same(list(data.batches(1)), expected)
        assert "is damaged; making it again" in caplog.text
        assert not list(tmp_path.glob("cache/.*"))


def test_a_later_run_neither_checks_nor_counts_the_traces_again(
    tmp_path, examples, monkeypatch, caplog
):
    helpers.renumber(examples[0], 3, "23.0.0")
    del helpers.lists(examples[1])["use_def_read"]
    helpers.write(tmp_path / "traces" / "a", examples[:5])
    helpers.write(tmp_path / "traces" / "b", examples[5:])

    def start(folder):
        entries = index_cache.build([str(tmp_path / "traces")], False, folder)
        schema = selection.choose_schema(entries, settings.DataSettings())
        counted = statistics.Statistics(entries, schema, folder)
        vocabulary = vocabulary_builder.VocabularyBuilder().build(counted)
        return entries, vocabulary.parts(), counted.batch_instructions(9, 1)

    expected = start(None)
    assert start(tmp_path / "cache") == expected
    with monkeypatch.context() as patch:
        patch.setattr(parsing, "parse", None)
        assert start(tmp_path / "cache") == expected

    for path in tmp_path.glob("cache/*"):
        path.write_bytes(path.read_bytes()[:-40])
    assert start(tmp_path / "cache") == expected
    assert caplog.text.count("is damaged; making it again") == 2
    helpers.write(tmp_path / "traces" / "b", examples[6:])
    assert start(tmp_path / "cache") == start(None) != expected
