import gzip
import struct

import hypothesis
import pytest
from hypothesis import strategies

from compiler_opt.trace import records
from tests import helpers

PAYLOADS = [b"first", b"", bytes(range(256)) * 3, b"last"]
COMPRESSIONS = ["", "GZIP", "ZLIB"]


@pytest.fixture(scope="module", params=COMPRESSIONS)
def stored(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("records") / "misnamed.gz"
    return path, helpers.write(path, PAYLOADS, request.param).read_bytes()


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_files_are_told_by_content_and_may_be_joined(tmp_path, compression):
    large = [*PAYLOADS, b"x" * 300_000]
    path = helpers.write(tmp_path / "misnamed.gz", large, compression)
    assert records.compression(path) == (compression or "plain")
    assert list(records.read(path)) == large
    path.write_bytes(path.read_bytes() * 2)
    assert list(records.read(path)) == large * 2


@pytest.mark.parametrize("length", [0x8B1F, 0x9C78])
def test_a_plain_length_that_looks_like_a_magic_number(tmp_path, length):
    path = helpers.write(tmp_path / "trace", [b"x" * length])
    assert list(records.read(path)) == [b"x" * length]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_an_empty_file_has_no_records(tmp_path, compression):
    assert list(records.read(helpers.write(tmp_path / "trace", [], compression))) == []


def test_every_cut_is_noticed_unless_it_falls_between_plain_records(stored):
    path, data = stored
    boundaries = {21, 37, 821} if data[0] == len(PAYLOADS[0]) else set()
    for size in range(1, len(data)):
        path.write_bytes(data[:size])
        found = list(records.read(path))
        if size not in boundaries:
            assert isinstance(found.pop(), records.Damage), size
        assert found == PAYLOADS[: len(found)]


@hypothesis.given(place=strategies.integers(0, 10**6), bit=strategies.integers(0, 7))
def test_a_flipped_bit_never_gives_a_wrong_payload(stored, place, bit):
    path, data = stored
    changed = bytearray(data)
    changed[place % len(data)] ^= 1 << bit
    path.write_bytes(changed)
    found = list(records.read(path))
    assert found == PAYLOADS or any(isinstance(r, records.Damage) for r in found)
    for record, payload in zip(found, PAYLOADS, strict=False):
        assert isinstance(record, records.Damage) or record == payload


@pytest.mark.parametrize(
    "data", [b"int main() {}\n", gzip.compress(b"some other text", mtime=0)]
)
def test_other_files_are_not_tfrecords(tmp_path, data):
    (tmp_path / "trace").write_bytes(data)
    assert list(records.read(tmp_path / "trace")) == [records.NOT_A_TFRECORD]


def test_a_huge_length_is_refused_before_it_is_read(tmp_path):
    length = struct.pack("<Q", 2**60)
    (tmp_path / "trace").write_bytes(
        length + struct.pack("<I", records._checksum(length))
    )
    [damage] = records.read(tmp_path / "trace")
    assert "the limit is" in damage.cause
