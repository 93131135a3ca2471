"""Whole commands on damaged traces: each succeeds, or fails with one message."""

import contextlib
import gzip
import io
import re

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies

from compiler_opt.trace import index
from tests import helpers

EXAMPLES = sorted(helpers.read(helpers.COMPACT), key=lambda e: e.ByteSize())[:3]
ODD = [-(2**63), -2, -1, 0, 1, 32, 33, 2**31, 2**63 - 1, np.nan, np.inf, -3e38]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("mutated") / "trace"


def is_accepted(path):
    errors = io.StringIO()
    with contextlib.redirect_stderr(errors), contextlib.redirect_stdout(io.StringIO()):
        status = helpers.command("inspect_trace", "--trace", path)
    if status:
        assert re.fullmatch(f"error: .*{path}.*\n", errors.getvalue())
    return not status


@pytest.mark.slow
@hypothesis.settings(max_examples=150)
@hypothesis.given(
    compress=strategies.booleans(),
    place=strategies.integers(0, 10**6),
    removed=strategies.sampled_from([0, 1, 4, 10**9]),
    junk=strategies.binary(max_size=4),
)
def test_a_changed_or_cut_file_gives_its_own_records_or_an_error(
    path, compress, place, removed, junk
):
    data = helpers.write(path, EXAMPLES).read_bytes()
    expected = [entry.digest for entry in index.build([str(path)])]
    data = gzip.compress(data, mtime=0) if compress else data
    place %= len(data)
    path.write_bytes(data[:place] + junk + data[place + removed :])
    if is_accepted(path):
        found = [entry.digest for entry in index.build([str(path)])]
        # A plain file that is cut between two records is a valid, shorter one.
        assert found == (expected[: len(found)] if removed > 4 else expected)


@hypothesis.settings(max_examples=200)
@hypothesis.given(
    name=strategies.sampled_from(
        [
            "mask",
            "index_to_evict",
            "instruction_count",
            "progress",
            "max_stage",
            "use_def_opcode",
            "use_def_freq",
            "use_def_read",
        ]
    ),
    change=strategies.sampled_from(["value", "shorter", "no step", "no list"]),
    place=strategies.integers(0, 10**4),
    value=strategies.sampled_from(ODD),
)
@pytest.mark.slow
def test_a_changed_record_is_read_as_it_stands_or_refused(
    path, name, change, place, value
):
    example = type(EXAMPLES[-1]).FromString(EXAMPLES[-1].SerializeToString())
    steps = helpers.get(example, name)
    step = place % len(steps)
    if change == "value":
        steps[step] = steps[step].astype(type(value))
        steps[step][place % steps[step].size] = value
    elif change == "shorter":
        steps[step] = steps[step][:-1]
    else:
        del steps[step]
    helpers.put(example, name, steps)
    if change == "no list":
        del helpers.lists(example)[name]
    if is_accepted(helpers.write(path, [example])):
        assert change in ("value", "no list")
        [parsed] = index.read(index.build([str(path)]))
        np.testing.assert_array_equal(
            parsed.legal, np.array(helpers.get(example, "mask")) > 0
        )
        if "index_to_evict" in helpers.lists(example):
            labels = np.ravel(helpers.get(example, "index_to_evict"))
            np.testing.assert_array_equal(parsed.actions, labels)
        assert {v.size for v in parsed.instructions.values()} == {parsed.counts.sum()}
