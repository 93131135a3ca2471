import hypothesis
import numpy as np
import pytest
from hypothesis import strategies

from compiler_opt.trace import examples as examples_lib
from compiler_opt.trace import parsing
from tests import helpers


def parse(example):
    return parsing.parse(example.SerializeToString())


@pytest.fixture
def example(examples):
    return max(examples, key=lambda e: helpers.count_decisions([e]))


def test_values_are_those_that_protobuf_reads(example):
    parsed = parse(example)
    np.testing.assert_array_equal(parsed.legal, helpers.get(example, "mask"))
    np.testing.assert_array_equal(
        parsed.counts, helpers.get(example, "instruction_count")
    )
    np.testing.assert_array_equal(
        parsed.actions[:, None], helpers.get(example, "index_to_evict")
    )
    assert (len(parsed.state), len(parsed.instructions)) == (20, 9)
    for name, values in parsed.state.items():
        expected = np.broadcast_to(helpers.get(example, name), values.shape)
        np.testing.assert_array_equal(values, expected)
    for name, values in parsed.instructions.items():
        np.testing.assert_array_equal(
            values, np.concatenate(helpers.get(example, name))
        )
    assert (parsed.project, parsed.numbering.names[20]) == ("lz4", "COPY")


def test_the_two_layouts_of_another_producer_agree(examples):
    for compact, dense in zip(examples, helpers.read(helpers.DENSE), strict=True):
        first, second = parse(compact), parse(dense)
        assert (first.layout, second.layout) == ("compact", "dense")
        assert first.fingerprint() == second.fingerprint()
        helpers.assert_same(
            (first.counts, first.instructions), (second.counts, second.instructions)
        )
        for name, values in first.padded(64).items():
            np.testing.assert_array_equal(
                values.ravel(), np.ravel(helpers.get(dense, name))
            )


def test_instructions_of_an_illegal_column_are_dropped_and_counted(example):
    masks, before = helpers.get(example, "mask"), parse(example)
    column = next(c for c in np.flatnonzero(masks[0]) if c != before.actions[0])
    masks[0][column] = 0
    helpers.put(example, "mask", masks)
    parsed = parse(example)
    assert parsed.stray_instructions == before.counts[0, column] > 0
    assert parsed.counts[0, column] == 0
    assert parsed.instructions["use_def_opcode"].size == parsed.counts.sum()


def change(name, edit):
    return lambda example: helpers.put(example, name, edit(helpers.get(example, name)))


def first_illegal(example):
    return np.flatnonzero(helpers.get(example, "mask")[1] == 0)[0]


def label_step_1(example, action):
    change("index_to_evict", lambda v: [v[0], [action], *v[2:]])(example)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (change("progress", lambda v: v[1:]), "unequal length: progress has"),
        (
            change("index_to_evict", lambda v: []),
            "unequal length: index_to_evict has 0",
        ),
        (lambda e: label_step_1(e, 33), "33 at step 1, out of range"),
        (lambda e: label_step_1(e, -2), "-2 at step 1, out of range"),
        (lambda e: label_step_1(e, 2**32), "out of range"),
        (lambda e: label_step_1(e, first_illegal(e)), "step 1, an illegal column"),
        (change("is_hint", lambda v: [x[1:] for x in v]), "is_hint has 32 values"),
        (
            change("use_def_freq", lambda v: [v[0][1:], *v[1:]]),
            "use_def_freq has .* step 0",
        ),
        (change("instruction_count", lambda v: [-x for x in v]), "negative"),
        (change("use_def_opcode", lambda v: [x / 2 for x in v]), "must hold int64"),
        (change("is_hint", lambda v: [v[0] / 2, *v[1:]]), "is_hint mixes types"),
        (lambda e: helpers.lists(e).pop("mask"), "no mask"),
        (lambda e: helpers.lists(e).pop("instruction_count"), "no multiple of 33"),
        (
            lambda e: helpers.put(e, "lr_use_def_read", helpers.get(e, "use_def_read")),
            "both use_def_read and lr_use_def_read",
        ),
        (
            lambda e: e.context.feature["opcode_ids"].int64_list.value.pop(),
            "opcode_ids for",
        ),
        (
            lambda e: e.context.feature["format_version"].int64_list.value.append(3),
            "format version 3",
        ),
    ],
)
def test_records_that_break_the_format(example, edit, message):
    edit(example)
    with pytest.raises(parsing.BadRecordError, match=message):
        parse(example)


SMALLEST = min((e.SerializeToString() for e in helpers.read(helpers.COMPACT)), key=len)


@hypothesis.settings(max_examples=300)
@hypothesis.given(
    strategies.integers(0, len(SMALLEST) - 1), strategies.binary(max_size=2)
)
def test_a_mangled_record_is_consistent_or_refused(place, junk):
    try:
        parsed = parsing.parse(SMALLEST[:place] + junk + SMALLEST[place + len(junk) :])
    except parsing.BadRecordError:
        return
    assert {v.size for v in parsed.instructions.values()} == {parsed.counts.sum()}
    assert {v.shape for v in parsed.state.values()} == {parsed.legal.shape}


def test_a_list_may_hold_the_number_that_marks_a_steps_end(example):
    steps = helpers.get(example, "use_def_freq")
    steps[0][0] = examples_lib._USUAL_END[0]
    helpers.put(example, "use_def_freq", steps)
    parsed = parsing.parse(example.SerializeToString())
    assert (
        parsed.instructions["use_def_freq"].tolist() == np.concatenate(steps).tolist()
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda e: helpers.lists(e).pop("instruction_count"), "no instruction_count"),
        (lambda e: e.context.feature["line"].int64_list.value.pop(), "line has"),
        (
            lambda e: helpers.put(e, "use_def_calls", [[1]]),
            "use_def_calls has 1 values",
        ),
    ],
)
def test_records_of_ranges_that_break_the_format(edit, message):
    example = helpers.read(helpers.RANGES)[0]
    edit(example)
    with pytest.raises(parsing.BadRecordError, match=message):
        parsing.parse(example.SerializeToString())
