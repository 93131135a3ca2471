"""An output replaces only an empty file or its own kind, unless it is told to."""

import gzip
import json
import os
import shutil
import sys

import pytest

from compiler_opt.base import errors
from compiler_opt.formats import results
from compiler_opt.trace import index
from tests import compiling, helpers

RUN = "--root_dir=run"
SOURCE = f"--data_path={compiling.PRESSURE}"
WRITERS = {
    "output_path": ("generate_default_trace", SOURCE, "--output_path"),
    "metrics": ("evaluate", RUN, "--trace=t.gz", "--output"),
    "predictions": ("evaluate", RUN, "--trace=t.gz", "--predictions"),
    "scores": ("evaluate_policy", "--policy_path=random", SOURCE, "--output"),
    "comparison": (
        "compare",
        "--policy_path=random",
        "--build=:",
        "--run=:",
        "--output",
    ),
    "report": ("report", RUN, "--output"),
}
# A user's own files, each of which is a little like some output.
FOREIGN = {
    "lines.jsonl": '{"format_version": 1, "run": "a"}\n{"format_version": 1}\n',
    "commented.json": '{\n // mine\n "format_version": 1\n}\n',
    "versioned.json": '{"format_version": 1, "functions": [], "loss": 1}',
    "number.json": "0.8731\n",
    "nothing.json": "{}",
    "words.csv": "a few plain words\n",
    "noted.csv": "module,function,step,label,prediction,probability,my note\n",
    "page.html": "<!doctype html><title>compiler-opt report, with my notes</title>",
}
RECORDS = "data.tfrecord.gz", "joined.tfrecord", "stock.tfrecord.gz"
OF_RUNS = (
    *("run/run.json", "run/policy/best.npz", "tuned/result.json"),
    *("policy/scores.json", "policy/saved_policy/model.tflite"),
)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, fixture in (("run", "run_v1"), ("policy", "policy_run_v1")):
        shutil.copytree(helpers.FIXTURES / fixture, name)
    shutil.copytree(helpers.FIXTURES / "tuning_v1", "tuned")
    shutil.copy(helpers.COMPACT, "t.gz")
    compiling.put(tmp_path / "a.h", "int a;")
    compiling.put(tmp_path / "table.def", "X(1)")
    compiling.put(tmp_path / "package.json", {"name": "mine"})
    (tmp_path / "sources.tar.gz").write_bytes(gzip.compress(b"mine" * 99))
    for name, text in FOREIGN.items():
        compiling.put(tmp_path / name, text)
    data = helpers.tf.train.Example()
    data.features.feature["label"].int64_list.value.append(1)
    helpers.write(tmp_path / "data.tfrecord.gz", [data] * 9, "GZIP")
    helpers.write(tmp_path / "joined.tfrecord", [*helpers.read(helpers.COMPACT), data])
    shutil.copy(helpers.STOCK, "stock.tfrecord.gz")
    return tmp_path


@pytest.mark.parametrize("writer", WRITERS)
def test_nothing_else_is_replaced_by_any_path(folder, capsys, writer):
    *command, flag = WRITERS[writer]
    names = ["a.h", "table.def", "package.json", "sources.tar.gz", *FOREIGN, *RECORDS]
    names += [*OF_RUNS, *["t.gz"] * (writer != "output_path")]
    for number, name in enumerate(names):
        (folder / f"soft{number}.html").symlink_to(name)
    before = compiling.snapshot(folder)
    for number, name in enumerate(names):
        for path in (f"run/../{name}", f"soft{number}.html"):
            assert helpers.command(*command, f"{flag}={path}") != 0, path
            assert "would replace" in capsys.readouterr().err, path
    assert compiling.snapshot(folder) == before


@pytest.mark.parametrize("writer", WRITERS)
def test_overwrite_replaces_neither_an_input_nor_a_part_of_a_run(
    folder, capsys, writer
):
    *command, flag = WRITERS[writer]
    (folder / "traces").mkdir()
    os.link("t.gz", "traces/linked")
    compiling.put(folder / "build" / "flags.txt", "")
    compiling.put(folder / "build" / "p.profdata", "mine")
    words = "clang", "-fprofile-use=p.profdata", "-c", str(compiling.PRESSURE)
    entry = {"directory": ".", "file": words[-1], "arguments": words}
    compiling.put(folder / "build" / "db.json", [entry])
    if SOURCE in command:
        command[command.index(SOURCE)] = "--data_path=build/db.json"
        command.append("--cflags=@build/flags.txt")
        inputs = "a.h", "build/db.json", "build/p.profdata", "build/flags.txt"
    elif writer == "comparison":
        command.append("--run=cat <lines.jsonl|cmp - 'words.csv'")
        inputs = "a.h", "lines.jsonl", "words.csv"
    else:
        command = [w for w in command if w != "--trace=t.gz"] + ["--trace=traces"]
        inputs = "t.gz", "traces/linked"
    before = compiling.snapshot(folder)
    for name in (*inputs, *OF_RUNS):
        assert helpers.command(*command, f"{flag}={name}", "--overwrite") == 1, name
        said = capsys.readouterr().err
        assert "would replace" in said and "--overwrite" not in said, name
    assert compiling.snapshot(folder) == before


def test_overwrite_replaces_a_users_file_and_an_empty_one_needs_none(compiler, folder):
    *command, flag = WRITERS["scores"]
    (folder / "empty").touch()
    for name, *further in (["empty"], ["lines.jsonl", "--overwrite"]):
        assert helpers.command(*command, f"{flag}={name}", *further) == 0
        assert results.SCORES.read(folder / name)["wins"] >= 0


def test_quantiles_of_another_program_are_replaced_only_on_request(folder, capsys):
    theirs = compiling.put(folder / "vocab" / "progress.buckets", "0.5\n")
    other = compiling.put(folder / "vocab" / "callee_users.buckets", "1\n")
    command = "generate_vocab", "--input=t.gz", "--output_dir=vocab"
    assert helpers.command(*command) == 1
    assert "vocab/progress.buckets, which is not" in capsys.readouterr().err
    reading = "--overwrite", "--gin_bindings=vocabulary.directory='vocab'"
    assert helpers.command(*command, *reading) == 1
    assert "which is an input" in capsys.readouterr().err
    assert theirs.read_text() == "0.5\n" and len(os.listdir("vocab")) == 2
    assert helpers.command(*command, "--overwrite") == helpers.command(*command) == 0
    assert len(theirs.read_text().split()) == 1000 and other.read_text() == "1\n"


@pytest.mark.slow
@pytest.mark.parametrize("redirection", ["| cat >> out", ">> out"])
def test_standard_output_gets_the_output_and_nothing_else(
    compiler, run, tmp_path, redirection
):
    compiling.put(tmp_path / "out", "before\n")
    command = sys.executable, "-m", "compiler_opt", *WRITERS["scores"], "/dev/stdout"
    result = run("sh", "-c", f'"$@" {redirection}', "sh", *command, check=True)
    assert b"lower is better" in result.stderr
    first, rest = (tmp_path / "out").read_text().split("\n", 1)
    assert first == "before" and json.loads(rest)["cost_ratio"] > 0


def test_devices_and_pipes(compiler, folder, capsys):
    *command, flag = WRITERS["output_path"]
    assert helpers.command(*command, f"{flag}=/dev/null") == 0
    assert "Wrote " in capsys.readouterr().out and not os.path.isfile("/dev/null")
    assert helpers.command(*command, f"{flag}=/dev/full") == 1
    assert "No space left" in capsys.readouterr().err
    with open("piped", "wb") as piped:
        assert helpers.command(*command, f"{flag}=/dev/fd/{piped.fileno()}") == 0
    assert len(index.build(["piped"])) == 2
    os.mkfifo("fifo")  # Nobody reads it, so to open it would hang.
    assert helpers.command(*command, f"{flag}=fifo", "--overwrite") == 1
    assert "named pipe" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name", ["run/vocab", "run/encoder/best", "policy/saved_policy/encoder"]
)
def test_no_folder_of_a_run_is_replaced(folder, capsys, name):
    (folder / "link").symlink_to(name)
    before = compiling.snapshot(folder)
    for command in (("export_encoder", RUN), ("generate_vocab", "--input=t.gz")):
        assert helpers.command(*command, "--output_dir=link") == 1
        assert "belongs to a run or a policy" in capsys.readouterr().err
    assert compiling.snapshot(folder) == before


@pytest.mark.slow
@pytest.mark.parametrize("writer", [name for name in WRITERS if name != "comparison"])
def test_an_earlier_output_is_replaced_through_a_link(compiler, folder, writer):
    *command, flag = WRITERS[writer]
    link, target = folder / "link.html", folder / "run" / "mine"
    link.symlink_to(target)
    files = set()
    for _ in range(2):
        assert helpers.command(*command, f"{flag}={link}") == 0
        assert link.is_symlink() and target.stat().st_size
        files.add(target.stat().st_mtime_ns)
    assert len(files) == 2


def test_an_earlier_comparison_may_be_replaced():
    path = helpers.FIXTURES / "comparison_v1.json"
    assert results.COMPARISON.read(path)["same_output"]
    with pytest.raises(errors.UserError, match="is not the output of evaluate_policy"):
        results.SCORES.read(path)
