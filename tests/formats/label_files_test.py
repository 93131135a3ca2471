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
    return label_files.read([path])


def rows(file):
    names = [label.name for label in file.labels]
    return [
        (row.module, row.function, row.range, tuple(map(row.values.get, names)))
        for row in file.rows
    ]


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
        CLEAN.replace("3,,,", "3,None,#N/A,<NA>").replace("false,,", "false,NA,"),
        CLEAN.replace("true", "True").replace("false", "0.0"),
        CLEAN.replace("true", "WAHR").replace("false", "FALSCH"),
        CLEAN.replace("true", "VERO").replace("false", "FALSO"),
        CLEAN.replace("function", "function.").replace("module", "ï..module"),
        CLEAN.replace("range", "range_x"),
        "My labels, second try\n\n" + CLEAN,
        "Table 1;;\n" + CLEAN.replace(",", ";"),
        *(
            "".join(f"{i or name},{x}\n" for i, x in enumerate(CLEAN.splitlines()))
            for name in ("", "Unnamed: 0.1", "index", "level_0", "X", "X.1", "...1")
        ),
    ],
)
def test_a_file_as_a_spreadsheet_saves_it_reads_as_a_clean_one(tmp_path, content):
    file = read(tmp_path, content)
    assert rows(file) == ROWS and file.labels[0].level == "range"
    assert [(label.name, label.classes) for label in file.labels] == [
        ("hot", (True, False)),
        ("kind", ("é", "two words")),
        ("cost", ()),
    ]


@pytest.mark.parametrize(
    ("delimiter", "cells", "numbers"),
    [
        (",", ["8.901", "4.501", "3"], [8.901, 4.501, 3]),
        (",", ['"8,901"', '"1,204,501"', "3"], [8901, 1204501, 3]),
        (",", ['"8,901"', '"4,501"', '"0,316"'], [8.901, 4.501, 0.316]),
        (";", ["8,901", "4,501", "3"], [8.901, 4.501, 3]),
        (";", ["8.901", "4.5", "3"], [8.901, 4.5, 3]),
    ],
)
def test_three_digits_after_a_mark(tmp_path, delimiter, cells, numbers):
    lines = [("module", "function", "x"), *(("a.c", "f", cell) for cell in cells)]
    file = read(tmp_path, "\n".join(map(delimiter.join, lines)))
    assert [row.values["x"] for row in file.rows] == numbers


def test_parquet_reads_the_same_and_embeds_columns_are_no_labels(tmp_path):
    modules, functions, numbers, values = zip(*ROWS, strict=True)
    hot, kind, cost = zip(*values, strict=True)
    columns = {"module": modules, "function": functions, "range": numbers}
    columns |= {"line": [1, 2, 3], "encoding": [[0.0]] * 3, "predicted_hot": hot}
    columns |= {"hot": hot, "kind": pa.array(kind).dictionary_encode(), "cost": cost}
    parquet.write_table(pa.table(columns), tmp_path / "labels.parquet")
    assert rows(label_files.read([tmp_path / "labels.parquet"])) == ROWS


def test_columns_that_teach_nothing_are_named(tmp_path, caplog):
    lines = [f"{i},a.c,f{i},{i % 2},same,note {i}," for i in range(12)]
    file = read(tmp_path, "\n".join([",module,function,odd,one,notes,blank", *lines]))
    assert file.labels[0].level == "function"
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
        (CLEAN.replace("0.25", "#DIV/0!"), "line 3, column cost: '#DIV/0!' is a"),
        (CLEAN.replace("0.25", "inf"), "line 3: cost is infinite"),
        (CLEAN.replace("0.25", "0,25"), "line 3: it has 7 cells for 6 columns"),
        (CLEAN.replace("é", '"é'), "line 2: a quote is not closed"),
        (CLEAN.replace(",1,", ",one,"), "line 3: its range is 'one'"),
        (
            "module,function,x\n" + "".join(f"a,f,{v}\n" for v in [*range(9), "1O"]),
            "line 11, column x: '1O' is not a number",
        ),
        ("module,function,x\na,f,0\na,g,1\na,h,?", "line 4, column x: '.' is not a"),
        ("module,function,x\na,f,TRUE\na,g,FALSE\na,h,ture", "'ture' is not true or"),
        ('module,function,x\na,f,"8,901"\na,g,"4,501"', "line 2.*thousands separator"),
        ('module,function,x\na,f,3\na,g,"1,125"', "line 3.*thousands separator"),
        ("module;function;x\na;f;567\na;g;4.501", "line 3.*thousands separator"),
        ("module,function,x\na,f,hot\na,g,#NV\na,h,cold", "'#NV' is a formula"),
        ('module,function,x\na,f,"two\nlines"\na,g,#REF!', "line 4, column x"),
        ('module,function,x\na,f,"hot\na,g,cold', "line 2: a quote is not closed"),
        ("module,func,x\na,f,1", "no column named function, but 'module', 'func'"),
        ("module,function,x\n1,a,f,hot\n2,a,g,cold", "From R, use write.csv"),
        ("module,function,x\na,f,yes\na,g,yes\na,h,", "An empty cell is no answer"),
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
    caplog.set_level("INFO")
    path.write_text("MODULE,FUNCTION,LINE,Heat\na.c,f,1,hot\na.c,g,2,Hot\n")
    assert [label.name for label in label_files.read([path]).labels] == ["Heat"]
    assert "'Heat' has both 'hot' and 'Hot', which are two classes" in caplog.text
    path.write_text("module,function,Line\na.c,f,1\na.c,g,2\n")
    assert [label.name for label in label_files.read([path]).labels] == ["Line"]


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["0", "1.0", "1"], (0, 1)),
        (["yes", "no", "no"], ("yes", "no")),
        (["Yes", "no", "yes"], (True, False)),
        (["T", "FALSE", "F"], (True, False)),
        (["null", "nonnull", "NA"], ("null", "nonnull")),
        (["1", "2", "null"], (1, 2)),
        (["i8", "i16", "0"], ("i8", "i16", "0")),
    ],
)
def test_a_column_keeps_its_spelling_unless_that_is_mixed(tmp_path, cells, classes):
    lines = [f"a.c,f{i},{cell}" for i, cell in enumerate(cells)]
    [label] = read(tmp_path, "\n".join(["module,function,x", *lines])).labels
    assert repr(label.classes) == repr(classes)


def test_no_column_is_dropped_or_learned_in_silence(tmp_path, caplog):
    caplog.set_level("INFO")
    names = "line_x,allocation,variable,probability_hot,predicted_a,probability_a,No.,p"
    lines = [
        f"a.c,nan,{i},7,kept,{i < 5},{i / 16},x,0.5,{i + 1},{word}"
        for i, word in enumerate(["None", "N/A", "b"] * 4)
    ]
    file = read(tmp_path, "\n".join([f"module,function,range,{names}", *lines]))
    assert [x.name for x in file.labels] == ["variable", "probability_hot", "No.", "p"]
    assert file.rows[0].function == "nan"
    for said in (
        "no labels: line_x, allocation.",
        "'predicted_a' is named as",
        "'probability_a' is named as",
        "'No.' counts the rows",
        "has the class 'None'",
        "N/A in 'p' is no label",
    ):
        assert said in caplog.text


def test_several_files_are_read_as_one(tmp_path):
    contents = {
        "a": "module,function,range,hot\na.c,f,0,true",
        "b": "module,function,range,hot\nb.c,g,0,0",
        "c": "module,function,big\na.c,f,yes\nb.c,g,no",
        "d": "module,function,hot\na.c,f,true",
    }
    paths = [tmp_path / f"{name}.csv" for name in contents]
    for path, content in zip(paths, contents.values(), strict=True):
        path.write_text(content)
    file = label_files.read(paths[:3])
    found = [(x.name, x.level, len(x.classes)) for x in file.labels]
    assert found == [("hot", "range", 2), ("big", "function", 2)]
    assert [row.path.stem for row in file.rows] == ["a", "b", "c", "c"]
    with pytest.raises(errors.UserError, match=r"'hot' is one label in .*a\.csv"):
        label_files.read(paths)
