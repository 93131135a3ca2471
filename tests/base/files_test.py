import pytest

from compiler_opt.base import errors, files
from compiler_opt.runs import folders


def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(tmp_path):
    path = tmp_path / "a.json"
    path.write_text("old")
    with (
        pytest.raises(errors.UserError, match=r"a\.json: No space left"),
        files.replacing(path) as temporary,
    ):
        temporary.write_text("half")
        raise OSError(28, "No space left on device")
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"a.json": "old"}


def test_a_folder_is_replaced_whole(tmp_path):
    for name in ("first", "second"):
        with files.replacing(tmp_path / "best") as temporary:
            temporary.mkdir()
            (temporary / name).touch()
    assert sorted(p.name for p in tmp_path.rglob("*")) == ["best", "second"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 2}', "format version 2.*Upgrade"),
        ('{"format_version": 1}', "damaged.*field"),
        ('{"format_version": 1', "damaged"),
        ('{"format_version": "1"}', "damaged.*is '1', not a whole number"),
        ("[]", "damaged"),
    ],
)
def test_json_that_is_newer_or_damaged_is_refused(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with (
        pytest.raises(errors.UserError, match=message),
        files.reading_json(tmp_path / "a.json", 1) as content,
    ):
        content["field"]


def test_a_url_is_not_taken_for_a_folder():
    with pytest.raises(errors.UserError, match="is a URL"):
        files.local_path("http://127.0.0.1/run")


def test_a_run_folder_is_taken_by_one_at_a_time_and_may_hold_other_files(tmp_path):
    (tmp_path / "output.log").touch()
    folder = folders.RunFolder(tmp_path)
    for _ in range(2):
        with (
            folder.taken(),
            pytest.raises(errors.UserError, match="another process is training"),
            folder.taken(),
        ):
            pytest.fail("taken twice")
    assert [path.name for path in tmp_path.iterdir()] == ["output.log"]


def test_a_start_that_was_cut_short_can_be_made_again(tmp_path):
    folder = folders.RunFolder(tmp_path)
    with pytest.raises(KeyboardInterrupt), folder.taken(), folder.starting():
        folder.vocabulary.mkdir()
        (folder.vocabulary / ".a.buckets.0123abcd.tmp").touch()
        (tmp_path / ".notes.tmp").touch()
        raise KeyboardInterrupt
    with folder.taken():
        folder.tidy()
    assert sorted(path.name for path in tmp_path.rglob("*")) == [".notes.tmp", "vocab"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_text_with_a_byte_order_mark_reads_like_plain_text(tmp_path, encoding):
    (tmp_path / "a").write_bytes("\ufeffé\r\nb\rc".encode(encoding))
    assert files.read_text(tmp_path / "a") == "é\nb\nc"


def test_text_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "a").write_bytes("aé".encode("latin-1"))
    with pytest.raises(errors.UserError, match=r"not UTF-8 text \(byte 1\)"):
        files.read_text(tmp_path / "a")


def test_the_scratch_of_a_killed_process_is_removed_and_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "compiler-opt-killed").mkdir()
    (tmp_path / "compiler-opt-killed" / ".in_use").touch()
    with (
        files.scratch() as a,
        files.lasting_scratch() as b,
        files.lasting_scratch() as c,
    ):
        assert set(tmp_path.iterdir()) == {a, b, c}
    assert not list(tmp_path.iterdir())
