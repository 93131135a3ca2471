import pytest

from compiler_opt.base import urls
from compiler_opt.runs import events
from tests import helpers


@pytest.mark.parametrize("remote", [False, True])
def test_a_file_in_a_bucket_is_written_once(tmp_path, monkeypatch, remote):
    opened, real = [], urls.Url.open
    monkeypatch.setattr(
        urls.Url,
        "open",
        lambda url, mode: opened.append((url, mode)) or real(url, mode),
    )
    writer = events.Writer(urls.Url(f"file://{tmp_path}") if remote else tmp_path)
    for step in (1, 2, 3):
        writer.add(step, {"loss": step / 2})
        writer.flush()
    assert helpers.events(tmp_path) == {"loss": {1: 0.5, 2: 1.0, 3: 1.5}}
    assert len(list(tmp_path.iterdir())) == (3 if remote else 1)
    assert [mode for _, mode in set(opened)] == ["wb"] * 3 * remote
