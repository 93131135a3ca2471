"""Small inputs that would take all of the memory, or minutes."""

import gzip
import resource

import pytest

from compiler_opt.base import errors
from compiler_opt.trace import index, reading, records
from tests import helpers


@pytest.mark.slow
def test_a_record_too_large_for_a_cap_on_memory(tmp_path):
    path = tmp_path / "large.gz"
    path.write_bytes(gzip.compress(records.frame(bytes(2**28)), 1))
    result = helpers.python(
        "-m",
        "compiler_opt",
        "inspect_trace",
        f"--trace={path}",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9,) * 2),
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "GB of memory" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("payload", [b"", b"\xff"])
def test_reading_ends_at_too_many_useless_records(tmp_path, monkeypatch, payload):
    monkeypatch.setattr(reading, "_MOST_USELESS", 50)
    path = tmp_path / "empty.gz"
    path.write_bytes(gzip.compress(records.frame(payload) * 999))
    with pytest.raises(errors.UserError, match="record 50: 51 records so far"):
        index.build([str(path)], skip_bad_records=True)
    # Each function with decisions allows more.
    assert index.build([str(helpers.COMPACT), str(path)], skip_bad_records=True)


@pytest.mark.parametrize(
    "name",
    [
        "vocabulary.num_buckets",
        "Encoder.width",
        "Encoder.layers",
        "data.max_instructions",
    ],
)
def test_a_size_that_no_machine_holds(tmp_path, capsys, name):
    assert helpers.train(helpers.COMPACT, tmp_path, *helpers.bind(f"{name}={10**12}"))
    assert f"{name} is {10**12}; set it to at most" in capsys.readouterr().err
