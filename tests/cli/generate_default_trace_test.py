import json
import re

import pytest

from tests import compiling, helpers


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--data_path=nowhere", "no file matches nowhere"),
        ("--data_path=", "a path is required"),
        ("--output_path=.", "it is a folder"),
        ("--output_path=a.c", "named like an input"),
        ("--shard=2/2", "I from 0 to N-1"),
        ("--shard=1", "I from 0 to N-1"),
        ("--sampling_rate=0", "above 0"),
        ("--sampling_rate=nan", "above 0"),
        ("--compilation_timeout=0", "above 0"),
        ("--num_workers=0", "positive"),
        ("--module_filter=*.c", "not a regular expression"),
        ("--key_filter=(", "not a regular expression"),
        ("--cflags='-O2", "cannot be split"),
        ("--cflags=@gone", "cannot read the response file"),
        ("--trials=-1", "range"),
        ("--layout=sparse", "compact|dense"),
        ("--clang_path=/nowhere/clang", "no program /nowhere/clang"),
    ],
)
def test_a_wrong_flag(tmp_path, monkeypatch, capsys, flag, message):
    monkeypatch.chdir(tmp_path)
    flags = f"--data_path={compiling.PRESSURE}", "--output_path=trace.gz", flag
    assert helpers.command("generate_default_trace", *helpers.replacing(*flags)) != 0
    assert re.fullmatch(f"error: .*{re.escape(message)}.*\n", capsys.readouterr().err)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_from_source_to_an_encoder(collect, tmp_path):
    collect(compiling.SOURCES, "--cflags=--target=aarch64-linux-gnu")
    flags = helpers.bind("train.max_steps=2", "data.validation_fraction=0")
    assert helpers.train(collect.path, tmp_path, *flags) == 0
    metadata = json.loads((tmp_path / "encoder/best/metadata.json").read_text())
    assert metadata["target"].startswith("aarch64")
    assert "LDRXui" in metadata["opcode_names"]
    added = {"use_def_distance", "use_def_loop_depth", "use_def_operand_index"}
    assert added < set(metadata["inputs"])
