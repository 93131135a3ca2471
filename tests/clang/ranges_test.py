"""What `generate_default_trace --ranges` records of each live range."""

import numpy as np
import pytest

from compiler_opt import api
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
