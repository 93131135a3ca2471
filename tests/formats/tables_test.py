import csv
import json
import shutil

import pyarrow as pa
import pytest
from pyarrow import parquet

from compiler_opt.base import errors
from compiler_opt.data import label_matching
from compiler_opt.formats import label_files, tables
from compiler_opt.trace import index
from tests import compiling, helpers


def embed(path, *flags):
    return helpers.command(
        "embed", f"--trace={helpers.LEVELS}", f"--output={path}", *flags
    )


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


def write(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    for name in ("a.csv", "a.parquet"):
        assert embed(folder / name, "--level=function") == 0
    return folder


@pytest.mark.parametrize("name", ["hot", "probability_hot", "predicted_x", "line", ""])
@pytest.mark.parametrize("place", [4, 7])
def test_a_column_of_any_name_and_in_any_place_protects(written, tmp_path, name, place):
    header, *rows = rows_of(written / "a.csv")
    added = [
        [*r[:place], name if r is header else "1", *r[place:]] for r in (header, *rows)
    ]
    write(tmp_path / "a.csv", added)
    table = parquet.read_table(written / "a.parquet")
    table = table.add_column(place, name, pa.array([1] * len(table)))
    parquet.write_table(table, tmp_path / "a.parquet")
    for path in (tmp_path / "a.csv", tmp_path / "a.parquet"):
        before = path.read_bytes()
        assert embed(path, "--level=function") == 1 and path.read_bytes() == before


def test_so_does_a_cell_without_a_column(written, tmp_path):
    write(path := tmp_path / "a.csv", rows := rows_of(written / "a.csv"))
    tables.check(path)
    write(path, [*rows[:-1], [*rows[-1], "hot"]])
    with pytest.raises(errors.UserError):
        tables.check(path)


@pytest.mark.parametrize("version", [1, 2])
def test_the_same_encoder_replaces_its_own_predictions(tmp_path, version):
    stored = helpers.FIXTURES / f"table_v{version}.parquet"
    path = shutil.copy(stored, tmp_path / "a.parquet")
    assert embed(path) == 1
    assert embed(path, f"--encoder={helpers.LABELLED_RUN}") == 0


def test_long_cells_are_cut_and_their_rows_still_match(collect, tmp_path, capsys):
    calls, name = "".join(f"g({i});" for i in range(900)), "é" * 20_000
    text = f"int g(int); int {name}1(int a) {{ {calls} return a; }}"
    text += f"int {name}2(int a) {{ return a * a; }}"
    collect(compiling.put(tmp_path / "a.c", text), "--ranges")
    flags = f"--trace={collect.path}", "--level=function", f"--output={tmp_path}/a.csv"
    assert helpers.command("embed", *flags) == 0
    assert "1 cell(s) of opcodes are cut short" in capsys.readouterr().err
    header, *rows = rows_of(tmp_path / "a.csv")
    assert 32_700 < max(len(cell) for row in rows for cell in row) <= 32_767
    assert json.loads(rows[0][header.index("opcodes")])[-1] == "..."
    header[header.index("fingerprint")] = "hot"  # So the opcodes are compared.
    write(tmp_path / "a.csv", [header, *rows])
    labels = label_files.read([tmp_path / "a.csv"])
    matched = label_matching.match(labels, index.build([str(collect.path)]))
    assert sorted(one.entry.name[-1] for one in matched) == ["1", "2"]
