import pyarrow as pa
import pytest
from pyarrow import parquet

from compiler_opt.base import errors
from compiler_opt.formats import label_files

CLEAN = """\
module,function,range,hot,kind,cost
a.c,f,0,true,é,1234.5
a.c,f,1,false,,0.25
=b.c,g,2,,two words,-3
a.c,f,3,,,
"""
ROWS = [
    ("a.c", "f", 0, (True, "é", 1234.5)),
    ("a.c", "f", 1, (False, None, 0.25)),
    ("=b.c", "g", 2, (None, "two words", -3.0)),
]


def read(tmp_path, content, name="labels.csv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return label_files.read(path)


def rows(file):
    return [(row.module, row.function, row.range, row.values) for row in file.rows]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").replace("true", "TRUE").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace("0.25", "0,25"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("1234.5", '"1234,5"').replace("0.25", '"0,25"'),
        CLEAN.replace("1234.5", '"1,234.50"').replace("0.25", "25%"),
        CLEAN.replace("\n", ",,\n") + ",,,,,,,\n\n",
        CLEAN.replace(",", ", ").replace("module", "Module"),
        CLEAN.replace("=b.c", "'=b.c").replace(",1,", ",1.0,").replace(",,,", ""),
        CLEAN.replace("3,,,", "3,#N/A,,NaN"),
    ],
)
def test_a_file_as_a_spreadsheet_saves_it_reads_as_a_clean_one(tmp_path, content):
    file = read(tmp_path, content)
    assert rows(file) == ROWS and file.level == "range"
    assert [(label.name, label.classes) for label in file.labels] == [
        ("hot", (True, False)),
        ("kind", ("é", "two words")),
        ("cost", ()),
    ]


def test_parquet_reads_the_same_and_embeds_columns_are_no_labels(tmp_path):
    modules, functions, numbers, values = zip(*ROWS, strict=True)
    hot, kind, cost = zip(*values, strict=True)
    columns = {"module": modules, "function": functions, "range": numbers}
    columns |= {"line": [1, 2, 3], "encoding": [[0.0]] * 3, "predicted_hot": hot}
    columns |= {"hot": hot, "kind": pa.array(kind).dictionary_encode(), "cost": cost}
    parquet.write_table(pa.table(columns), tmp_path / "labels.parquet")
    assert rows(label_files.read(tmp_path / "labels.parquet")) == ROWS


def test_columns_that_teach_nothing_are_named(tmp_path, caplog):
    lines = [f"{i},a.c,f{i},{i % 2},same,note {i}," for i in range(12)]
    file = read(tmp_path, "\n".join([",module,function,odd,one,notes,blank", *lines]))
    assert file.level == "function"
    assert [(label.name, label.classes) for label in file.labels] == [("odd", (0, 1))]
    for cause in ("1 has no name", "is always 'same'", "12 different", "is empty"):
        assert cause in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no column named module"),
        ("module,function\na.c,f", "no column of labels"),
        ("module,function,x,x\n", "two columns named x"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.replace("0.25", "#DIV/0!"), "line 3, column cost: #DIV/0! is a formula"),
        (CLEAN.replace("0.25", "inf"), "line 3: cost is infinite"),
        (CLEAN.replace("0.25", "0,25"), "line 3: it has 7 cells for 6 columns"),
        (CLEAN.replace("é", '"é'), "line 2: unexpected end"),
        (CLEAN.replace(",1,", ",one,"), "line 3: its range is 'one'"),
        (
            "module,function,x\n" + "".join(f"a,f,{v}\n" for v in [*range(9), "1O"]),
            "line 11, column x: '1O' is not a number",
        ),
        ("module,function," + ",".join(f"x{i}" for i in range(65)), "over 64 columns"),
    ],
)
def test_a_mistake_is_named(tmp_path, content, message):
    with pytest.raises(errors.UserError, match=f"labels.csv.*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("name", "message"), [("a.xlsx", "as .csv or"), ("a.parquet", "as Parquet")]
)
def test_another_format(tmp_path, name, message):
    with pytest.raises(errors.UserError, match=message):
        read(tmp_path, CLEAN, name)


def test_capitals_in_the_header_change_nothing_and_in_a_class_get_a_warning(
    tmp_path, caplog
):
    path = tmp_path / "a.csv"
    path.write_text("MODULE,FUNCTION,LINE,Heat\na.c,f,1,hot\na.c,g,2,Hot\n")
    assert [label.name for label in label_files.read(path).labels] == ["Heat"]
    assert "'Heat' has both 'hot' and 'Hot', which are two classes" in caplog.text
    path.write_text("module,function,Line\na.c,f,1\na.c,g,2\n")
    assert [label.name for label in label_files.read(path).labels] == ["Line"]
