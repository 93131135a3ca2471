"""What `generate_default_trace --ranges` records of each live range."""

import dataclasses

import numpy as np
import pytest

from compiler_opt import api
from compiler_opt.collect import collection, marks, recording
from compiler_opt.corpus import loading
from compiler_opt.schema import features
from compiler_opt.trace import records
from tests import compiling

SOURCE = """\
int use(int);
double scale(double);
int sum(const int *values, unsigned count, double factor) {
  int total = 0;
  for (unsigned i = 0; i < count; ++i)
    total += use(use(values[i]));
  return total + scale(factor);
}
void nothing(void) {}
"""


def ranges_of(collect, source, *flags):
    collect(source, "--ranges", *flags)
    return {one.name: one for one in api.read_trace(collect.path, ranges=True)}


@pytest.mark.parametrize("target", ["x86_64", "aarch64", "riscv64"])
def test_ranges_have_their_variables_and_keep_their_numbers(collect, tmp_path, target):
    source = compiling.put(tmp_path / "a.c", SOURCE)
    flag = f"--cflags=--target={target}-linux-gnu"
    plain, found = (ranges_of(collect, source, flag, *g) for g in ([], ["--cflags=-g"]))
    assert found["nothing"].columns == 0 < found["nothing"].ranges.opcodes.size
    described = found["sum"].ranges
    assert {"values", "count", "factor", "total"} <= set(described.variables)
    assert {3} < {3, *described.lines} <= set(range(3, 9))
    assert all(name.endswith("a.c") for name in described.files)
    classes = dict(zip(described.variables, described.register_classes, strict=True))
    assert classes["factor"][0] == "F" and classes["values"][0] == "G"
    assert not any(plain["sum"].ranges.variables) and not any(plain["sum"].ranges.lines)
    assert plain["sum"].ranges.fingerprint == described.fingerprint
    np.testing.assert_equal(plain["sum"].instructions, found["sum"].instructions)
    assert not plain["sum"].state.pop("variable_type").any()
    assert found["sum"].state.pop("variable_type").any()
    np.testing.assert_equal(plain["sum"].state, found["sum"].state)


def test_the_context_and_what_the_allocator_did(collect, tmp_path):
    source = compiling.put(tmp_path / "a.c", SOURCE)
    found = ranges_of(collect, source, "--cflags=-g --target=x86_64-linux-gnu")["sum"]
    dense = {name: values[0] for name, values in found.padded(4).items()}
    factor, total = map(found.ranges.variables.index, ("factor", "total"))
    # It lives through the loop's two calls, and x86-64 saves no such register.
    assert dense["use_def_calls"][factor].tolist() == [0, 2, 0, 0]
    assert dense["use_def_block_predecessors"][factor].tolist() == [0, 2, 0, 0]
    values = found.ranges.variables.index("values")
    assert dense["use_def_calls"][values].tolist() == [0, 2, 0, 0]  # Round the loop.
    assert dense["use_def_block_place"][factor][0] == 0
    assert dense["use_def_pressure"][factor][0] == 1 / 16
    assert (dense["use_def_peak_pressure"] >= dense["use_def_pressure"]).all()
    assert found.state["is_spilled"][0, [factor, total]].tolist() == [1, 0]
    assert found.state["register"][0, total] > 0 == found.state["register"][0, factor]


def test_a_constant_is_rematerialized_and_an_edit_changes_the_fingerprint(
    collect, tmp_path
):
    text = "void use(double); void f(int n) { while (n--) use(0.5), use(%s); }"
    found = [
        ranges_of(collect, compiling.put(tmp_path / "a.c", text % second), flag)["f"]
        for flag in ["--cflags=--target=x86_64-linux-gnu"]
        for second in ("0.25", "n")
    ]
    assert found[0].state["is_rematerialized"].sum() == 2
    assert not found[0].state["is_spilled"].any()
    assert found[0].ranges.fingerprint != found[1].ranges.fingerprint


@pytest.mark.slow
def test_the_decisions_and_the_object_stay_the_same(collect, compiler, tmp_path):
    collect(compiling.PRESSURE, "--trials=2")
    alone = list(records.read(collect.path))
    found = ranges_of(collect, compiling.PRESSURE, "--trials=2")
    assert [r for r in records.read(collect.path) if r in alone] == alone
    assert list(found) == ["mix_integers", "mix_doubles", "easy"]
    assert found["mix_integers"].state["is_spilled"].sum() > 20
    objects = [
        compiling.build(one, tmp_path / str(log), log=log).object_file.read_bytes()
        for one, log in ((compiler.plain(), None), (compiler, "decisions and ranges"))
    ]
    assert objects[0] == objects[1]


X86 = "--cflags=-g --target=x86_64-linux-gnu"


def test_types_operands_facts_and_the_level(collect, tmp_path):
    source = compiling.put(tmp_path / "a.c", SOURCE)
    found = ranges_of(collect, source, X86)["sum"]
    state = {name: values[0] for name, values in found.state.items()}
    values, count, factor, total = map(
        found.ranges.variables.index, ("values", "count", "factor", "total")
    )
    kinds = state["variable_type"][[values, total, count, factor]]
    assert [features.TYPES[int(kind) - 1] for kind in kinds] == list(features.TYPES)
    dense = {name: own[0] for name, own in found.padded(2).items()}
    assert dense["use_def_is_address"][values].tolist() == [0, 1]
    assert dense["use_def_block_calls"][values].tolist() == [0, 2]
    # Arguments come from different registers, and only the load has constants.
    assert len({*dense["use_def_source"][[values, count, factor], 0]} - {0}) == 3
    assert (
        dense["use_def_constant"][values, 0] == 0 < dense["use_def_constant"][values, 1]
    )
    assert state["range_is_local"][factor] == 0 == state["is_short"][factor]
    assert state["range_calls_by_accesses"][factor] > 0
    assert "added_by_spilling" not in state and found.ranges.optimization == "O2"
    assert ranges_of(collect, source, "--cflags=-Oz")["sum"].ranges.optimization == "Oz"


def test_a_comparison_tells_its_condition(collect, tmp_path):
    text = "int f(int a, int b) { return a < b; } int g(unsigned a, unsigned b) {%s}"
    found = ranges_of(
        collect, compiling.put(tmp_path / "a.c", text % "return a < b;"), X86
    )
    signed, unsigned = (found[name].instructions for name in "fg")
    assert signed["use_def_opcode"].tolist() == unsigned["use_def_opcode"].tolist()
    assert signed["use_def_user"].tolist() != unsigned["use_def_user"].tolist()


def test_a_trial_counts_what_spilling_adds(collect, tmp_path):
    text = """void use(int);
    int value(int v) { use(1), use(2), use(3); return v; }
    int pointer(int *p) { use(1), use(2), use(3); return *p; }"""
    found = ranges_of(collect, compiling.put(tmp_path / "a.c", text), X86, "--trials=1")
    # Copies turn into the store and the load. An address needs a load of its own.
    for name, expected in (("value", 0), ("pointer", 1 / 2)):
        first, *short = found[name].state["added_by_spilling"][0]
        assert first == expected and np.isnan(short).all()


def test_a_run_marks_the_ranges_that_it_executes(compiler, tmp_path):
    text = """int printf(const char *, ...);
    void unused(int n) { printf("%d", n); }
    int main(int count, char **words) {
      if (count > 2) { int never = printf("a"); printf("%d", never + printf("b")); }
      else { int once = printf("c"); printf("%s %d", words[0], once ^ printf("d")); }
    }"""
    modules = loading.load(compiling.put(tmp_path / "a.c", text)).modules
    for arguments, expected in (([], [0, 1]), (["x", "y"], [1, 0])):
        recorder = recording.Recorder(
            dataclasses.replace(compiler, cflags=["-g"]),
            "a",
            kinds="ranges",
            executed=marks.executed(modules, compiler, arguments),
        )
        collection.collect(modules, recorder, tmp_path / "trace")
        unused, main = api.read_trace(tmp_path / "trace", ranges=True)
        numbers = [main.ranges.variables.index(name) for name in ("never", "once")]
        assert main.state["is_executed"][0, numbers].tolist() == expected
        assert "is_executed" not in unused.state
