import logging
import os

import pytest

from compiler_opt import api
from compiler_opt.base import errors
from compiler_opt.trace import finding, index, index_cache, reading
from tests import helpers


def test_files_folders_and_globs_name_each_trace_once(tmp_path, examples, caplog):
    folder = tmp_path / "my träces [x]"
    first = helpers.write(folder / "a.tfrecord", examples[:1])
    second = helpers.write(folder / "deep" / "unmarked", examples[1:2], "ZLIB")
    (folder / "README.md").write_text("Where these traces come from.")
    (folder / "deep" / "loop").symlink_to(folder)
    with caplog.at_level(logging.INFO):
        assert finding.find([str(folder)]) == [first, second]
    assert "README.md" in caplog.text
    assert finding.find([f"{tmp_path}/*/*.tfrecord", str(first)]) == [first]


def test_a_damaged_trace_in_a_folder_is_not_passed_over(tmp_path):
    (tmp_path / "a.tfrecord.gz").write_text("<html>Not found</html>")
    with pytest.raises(errors.UserError, match="not a TFRecord"):
        index.build([str(tmp_path)])


def test_a_pipe_is_refused_rather_than_waited_on(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(errors.UserError, match="not a regular file"):
        index.build([str(tmp_path / "pipe")])


def test_skipping_goes_on_past_a_corrupt_record_and_reports(tmp_path, examples, caplog):
    path = helpers.write(tmp_path / "trace", [examples[0], b"\xff", *examples[1:4]])
    data = bytearray(path.read_bytes())
    data[20] ^= 1
    path.write_bytes(data[:-9])
    entries = index.build([str(path)], skip_bad_records=True)
    assert [entry.place.record for entry in entries] == [2, 3]
    assert "skipped 3 bad record(s)" in caplog.text
    assert "record 4: the file is cut short" in caplog.text
    assert [f.fingerprint() for f in index.read(entries)] == [
        e.fingerprint for e in entries
    ]


def test_a_trace_is_read_once_unless_its_index_is_from_a_cache(tmp_path, examples):
    path = helpers.write(tmp_path / "trace", examples)
    fresh, cached = (
        index_cache.build([str(path)], False, tmp_path / "cache") for _ in range(2)
    )
    digests = [entry.digest for entry in fresh]
    assert [f.digest for f in index.read(cached)] == digests
    helpers.write(path, examples[:2])
    assert [f.digest for f in index.read(fresh)] == digests
    with pytest.raises(
        errors.UserError, match=r"changed while it was in use \(record 2"
    ):
        list(index.read(cached))


def test_slow_reading_shows_progress_but_not_through_the_api(monkeypatch, capsys):
    monkeypatch.setattr(reading, "QUIET_SECONDS", 0)
    list(api.read_trace(helpers.COMPACT))
    assert not capsys.readouterr().err
    entries = index.build([str(helpers.COMPACT)])
    list(index.read_showing("counting", entries))
    assert capsys.readouterr().err.splitlines() == [
        "reading: 1 records, compact.tfrecord.gz (1 of 1)",
        "counting: 1/20 records, compact.tfrecord.gz",
    ]
