import types

import pytest

from compiler_opt.data import older_splits, split
from compiler_opt.formats import provenance


def entries(*groups):
    """Takes (project, module, functions); each function has 10 decisions."""
    flat = [(project, module) for project, module, n in groups for _ in range(n)]
    return [
        types.SimpleNamespace(
            project=p,
            module=m,
            name=str(i),
            decisions=10,
            weight=10,
            ranges=0,
            fingerprint=i,
            place=i,
            code=None,
        )
        for i, (p, m) in enumerate(flat)
    ]


def copy(entry, **changes):
    return types.SimpleNamespace(**vars(entry) | changes)


@pytest.mark.parametrize(
    ("groups", "description"),
    [
        (
            [("a", "x", 50), ("b", "x", 40), ("c", "x", 10)],
            "1 of 3 projects held out: c",
        ),
        ([(p, str(m), 5) for p in "ab" for m in range(10)], "2 of 20 modules held out"),
        ([("a", "x", 99), ("a", "y", 1)], "10 of 100 functions held out"),
        ([("", "", 100)], "10 of 100 functions held out"),
    ],
)
def test_a_tenth_is_held_out_in_the_largest_unit_that_allows_it(groups, description):
    given = entries(*groups)
    result = split.hold_out(given, 0.1)
    assert result.description == description
    assert (len(result.training), len(result.validation)) == (90, 10)
    assert split.hold_out(given[::-1], 0.1).validation[::-1] == result.validation


def test_a_file_compiled_twice_stays_on_one_side():
    groups = [("a", f"{m}.c{again}", 5) for m in range(10) for again in ("", "#2")]
    first, *_, last = split.hold_out(entries(*groups), 0.1).validation
    assert last.module == f"{first.module}#2"


def test_two_functions_are_enough():
    result = split.hold_out(entries(("a", "x", 2)), 0.1)
    assert (len(result.training), len(result.validation)) == (1, 1)


def test_copies_of_a_single_function_are_not_split():
    result = split.hold_out(entries(("a", "x", 1)) * 5, 0.1)
    assert (result.validation, result.description) == (
        [],
        "the trace has a single function",
    )


def test_a_function_on_both_sides_is_left_out_of_validation():
    training = entries(("a", "x", 20))
    new = copy(training[0], name="new", fingerprint="new")
    given = [
        copy(training[0], project="b", name="copied"),
        copy(training[1], module="x#2", fingerprint="under other flags"),
        new,
    ]
    assert split.of_entries(training, given, 0.1).validation == [new]
    # With none left, it is as if none were given.
    assert split.of_entries(training, given[:2], 0.1) == split.hold_out(training, 0.1)
    assert older_splits.of_entries(training, given, 0.1).validation == given


def held_out(given, labelled, parent=provenance.NOTHING, validation=()):
    places = {entry.place for entry in labelled}
    parts = split.of_entries(given, validation, 0.1, places, parent)
    return {entry.place for entry in parts.validation} & places


def test_a_label_stays_on_its_side_when_more_are_added():
    given = entries(*(("a", f"{m}.c", 20) for m in range(20)))
    whole = held_out(given, given)
    assert 60 < len(whole) < 100
    for count in (20, 50, 399):
        assert held_out(given, given[:count]) == whole & set(range(count))
    edited = [copy(e, code=f"new {e.place}", project="b") for e in given[::-1]]
    assert held_out(edited, edited) == whole


def test_copies_of_a_labelled_function_stay_on_one_side():
    given = [copy(e, code=str(e.place)) for e in entries(("a", "x.c", 100))]
    in_header = [copy(e, module="y.c", code=None, place=e.place + 100) for e in given]
    renamed = [copy(e, name=f"twin {e.name}", place=e.place + 200) for e in given]
    every = [*given, *in_header, *renamed]
    places = held_out(every, every)
    assert places == {p % 100 + more for p in places for more in (0, 100, 200)}
    assert places and held_out(given, every, validation=renamed) <= set(range(100))


def test_each_side_gets_a_label():
    given = entries(("a", "x.c", 40))
    assert {len(held_out(given, given[i : i + 2])) for i in range(39)} == {1}


def test_a_warm_start_is_not_validated_on_what_it_was_trained_on(caplog):
    given = entries(*(("a", f"{m}.c", 10) for m in range(20)))
    parent = provenance.Provenance.of(given[:150], given[:150], [])
    places = held_out(given, given, parent)
    assert places and min(places) >= 150
    for validation in ([], [copy(e, module="other") for e in given[140:160]]):
        training = given[:100] if validation else given
        parts = split.of_entries(training, validation, 0.1, parent=parent)
        assert len(parts.validation) >= 10
        assert min(entry.place for entry in parts.validation) >= 150
    assert not caplog.messages
    assert split.of_entries(given[:150], [], 0.1, parent=parent).validation
    assert "flatters its validation" in caplog.text
