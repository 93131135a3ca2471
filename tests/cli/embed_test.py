import csv
import json
import re
import runpy
import sys

import numpy as np
import pytest
from pyarrow import parquet

from compiler_opt import api
from compiler_opt.embed import rows
from compiler_opt.formats import export_files
from compiler_opt.schema import function_sketch
from tests import compiling, helpers

TRACE = f"--trace={helpers.LEVELS}"


def embed(output, *flags):
    assert helpers.command("embed", f"--output={output}", *flags) == 0
    if output.suffix == ".parquet":
        return parquet.read_table(output)
    with output.open(newline="") as file:
        return list(csv.DictReader(file))


def test_each_row_has_the_encoding_of_its_range_or_the_mean(tmp_path, monkeypatch):
    whole = api.embed(helpers.LEVELS)
    monkeypatch.setattr(rows, "_RANGES_AT_ONCE", 100)
    table = embed(tmp_path / "a.parquet", TRACE)
    assert table.equals(whole)
    assert parquet.read_metadata(tmp_path / "a.parquet").num_row_groups > 5
    means = embed(tmp_path / "b.parquet", TRACE, "--level=function").to_pylist()
    encoder, found = api.load_encoder("pretrained-general"), iter(table.to_pylist())
    functions = api.read_trace(helpers.LEVELS, ranges=True)
    directions = np.array(export_files.named("pretrained-general").sketch_directions)
    for function, mean in zip(functions, means, strict=True):
        dense = function.padded(64)
        [expected] = encoder.encode(dense, function.numbering)
        assert mean["function"] == function.name
        assert len(mean["opcodes"]) == function.ranges.opcodes.size
        average = expected.sum(axis=0) / max(len(expected), 1)
        sketch = function_sketch.of(function, 384)
        sketch -= directions.T @ directions @ sketch
        np.testing.assert_allclose(mean["encoding"], [*average, *sketch], atol=1e-4)
        for number, row in zip(range(function.columns), found, strict=False):
            assert (row["function"], row["range"]) == (function.name, number)
            np.testing.assert_allclose(row["encoding"], expected[number], atol=1e-4)
            numbers = np.trim_zeros(dense["use_def_opcode"][0, number])
            assert row["opcodes"] == [function.numbering.names[n] for n in numbers]
            assert row["variable"] == (function.ranges.variables[number] or None)
            spilled = function.state["is_spilled"][0, number]
            assert (row["allocation"] == "spilled") == spilled


def test_code_gives_what_its_trace_gives_and_names_stay_text(collect, tmp_path, capsys):
    source = compiling.put(tmp_path / "mine" / "src" / "=1+1,.c")
    compiling.put(source.with_name("none.c"), "void nothing(void) {}")
    collect(source.parent, "--ranges")
    table = api.embed(source.parent)
    assert table.equals(api.embed(collect.path))
    assert set(table["project"].to_pylist()) == {"mine"}
    written = embed(tmp_path / "a.csv", f"--data_path={source.parent}")
    assert "--cflags=-g" in capsys.readouterr().out
    assert {row["module"] for row in written} == {"'=1+1,.c"}
    for name in ("opcodes", "encoding"):
        for row, expected in zip(written, table[name].to_pylist(), strict=True):
            assert json.loads(row[name]) == pytest.approx(expected)
    functions = api.embed(source.with_name("none.c"), level="function").to_pylist()
    assert [(f["function"], any(f["encoding"])) for f in functions] == [
        ("nothing", False)
    ]


def test_the_default_encoder_follows_the_target(tmp_path, compiler):
    source = compiling.put(tmp_path / "a.c", "int f(int a) { return a * a; }")
    for target, size in (("x86_64", 112), ("aarch64", 32)):
        table = api.embed(source, cflags=f"--target={target}-linux-gnu")
        assert len(table["encoding"][0]) == size


def test_a_table_with_labels_in_it_is_not_replaced(tmp_path, capsys):
    path = tmp_path / "a.csv"
    assert embed(path, TRACE) == embed(path, TRACE)
    path.write_text(labelled := path.read_text().replace("\n", ",hot\n"))
    assert helpers.command("embed", f"--output={path}", TRACE) == 1
    assert "--overwrite" in capsys.readouterr().err and path.read_text() == labelled


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "either --data_path or --trace"),
        ([TRACE, "--cflags=-g"], "--cflags is for --data_path"),
        ([TRACE, "--output=a.json"], "End it with .parquet or .csv"),
        ([TRACE, "--columns=lines"], "lines"),
        ([TRACE, "--encoder=nowhere"], "nowhere is not an exported encoder"),
        ([TRACE, "--encoder=pretrained-aarch64"], "is for aarch64"),
        ([f"--trace={helpers.RANGES}"], "trained with the context of live ranges"),
        ([f"--trace={helpers.COMPACT}"], "no live ranges in .* --ranges"),
    ],
)
def test_a_mistake(tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    assert helpers.command("embed", *helpers.replacing("--output=a.csv", *flags)) != 0
    assert re.fullmatch(f"error: .*{message}.*\n", capsys.readouterr().err)
    assert list(tmp_path.iterdir()) == []


def test_columns_keeps_the_keys_and_those_that_it_names(tmp_path):
    whole = embed(tmp_path / "a.parquet", TRACE)
    few = embed(tmp_path / "b.parquet", TRACE, "--columns=line,opcodes")
    keys = ["project", "module", "function", "range", "fingerprint"]
    assert sorted(few.column_names) == sorted([*keys, "line", "opcodes"])
    assert few.equals(whole.select(few.column_names))


def test_a_second_input_is_never_dropped(capsys):
    flags = "--data_path=a.c", "--data_path=b.c", "--output=a.csv"
    assert helpers.command("embed", *flags) != 0
    assert "--data_path is given twice, as a.c and as b.c" in capsys.readouterr().err


def test_it_needs_no_tensorflow_even_for_predictions():
    barred = "import sys; sys.modules['tensorflow'] = None\n"
    code = barred + "from compiler_opt.cli import main; main.run()"
    flags = f"--trace={helpers.RANGES}", f"--encoder={helpers.LABELLED_RUN}"
    flags += ("--output=/dev/stdout",)
    result = helpers.python("-c", code, "embed", *flags)
    assert result.returncode == 0, result.stderr
    written = list(csv.DictReader(result.stdout.splitlines()))
    assert len(written) == 466 and written[0]["predicted_bank"] == "integer"


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["", *map(str, arguments)])
        runpy.run_path(str(helpers.ROOT / "examples" / f"{name}.py"))
        return capsys.readouterr().out.splitlines()

    return run


def test_the_examples(tmp_path, example):
    trace = f"--trace={helpers.ROOT / 'traces' / 'lua.tfrecord.gz'}"
    found = embed(table := tmp_path / "a.parquet", trace, "--level=function")
    # The trace has each function at two levels of optimisation.
    twin, *nearest = example("similar_functions", table, "math_sin")[:5]
    assert twin.startswith("1.000  math_cos ")
    assert {"math_sin", "math_cos"} <= {line.split()[1] for line in nearest}
    assert example("similar_functions", table, "luaH_getn")[0].split()[1] == "luaH_getn"
    other = tmp_path / "other.parquet"
    embed(other, f"--trace={helpers.LEVELS}", "--level=function")
    elsewhere = example("similar_functions", other, "luaE_warnerror", table)
    assert len(elsewhere) == 10 and re.match(
        "(1.000|0.9..)  luaE_warnerror ", elsewhere[0]
    )
    embed(other, trace, "--level=function", "--encoder=pretrained")
    with pytest.raises(SystemExit, match="are of different encoders"):
        example("similar_functions", other, "math_sin", table)
    example("projector", table, tmp_path)
    count = sum(map(any, found["encoding"].to_pylist()))
    assert np.loadtxt(tmp_path / "vectors.tsv").shape == (count, 496)
    assert len((tmp_path / "points.tsv").read_text().splitlines()) == count + 1


def test_twins_are_neighbours_and_an_empty_function_is_none(
    compiler, tmp_path, example
):
    text = "void none() {} void nor() {} int a(int x) { return x * x; }"
    source = compiling.put(tmp_path / "a.cpp", text + "int b(int x) { return x * x; }")
    embed(table := tmp_path / "a.parquet", f"--data_path={source}", "--level=function")
    assert example("similar_functions", table, "a") == ["1.000  b(int)  (a.cpp)"]
    with pytest.raises(SystemExit, match="none has no live ranges"):
        example("similar_functions", table, "none")
