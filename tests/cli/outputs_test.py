"""No output replaces anything but an earlier one of its kind."""

import gzip
import shutil

import pytest

from compiler_opt.cli import outputs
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
    return tmp_path


@pytest.mark.parametrize("writer", WRITERS)
def test_nothing_else_is_replaced_by_any_path(folder, capsys, writer):
    *command, flag = WRITERS[writer]
    names = ["a.h", "table.def", "package.json", "sources.tar.gz", "run/run.json"]
    names += ["run/policy/best.npz", "policy/scores.json", "tuned/result.json"]
    names += ["policy/saved_policy/model.tflite", *["t.gz"] * (writer != "output_path")]
    for number, name in enumerate(names):
        (folder / f"soft{number}.html").symlink_to(name)
    before = compiling.snapshot(folder)
    for number, name in enumerate(names):
        for path in (f"run/../{name}", f"soft{number}.html"):
            assert helpers.command(*command, f"{flag}={path}") != 0, path
            said = capsys.readouterr().err
            assert "would replace" in said or "report.html" in said, path
    assert compiling.snapshot(folder) == before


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
    assert outputs.may_replace(path, outputs.COMPARISON)
    assert not outputs.may_replace(path, outputs.SCORES)
