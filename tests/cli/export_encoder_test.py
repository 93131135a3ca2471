import json
import re
import shutil

import numpy as np
import pytest

from compiler_opt import api
from compiler_opt.runtime import tflite
from tests import helpers

RUN = helpers.FIXTURES / "run_v1"


def export(root, output, *flags):
    flags = f"--root_dir={root}", f"--output_dir={output}", *flags
    return helpers.command("export_encoder", *flags)


def metadata(folder):
    return json.loads((folder / "metadata.json").read_text())


def encode_names(folder, names):
    """Encodes a column for each name, by the export's own number for it."""
    described = metadata(folder)
    shape = len(names), 1
    inputs = {n: np.zeros(shape, dtype) for n, dtype in described["inputs"].items()}
    inputs["use_def_opcode"][:, 0] = [described["opcode_numbers"][n] for n in names]
    return tflite.Model(folder / "columns.tflite")(inputs)["encoding"]


def with_numbering(tmp_path, change):
    """Returns a copy of the stored run, after `change` to its vocabulary."""
    root = shutil.copytree(RUN, tmp_path / "run")
    path = root / "vocab" / "vocabulary.json"
    vocabulary = json.loads(path.read_text())
    change(vocabulary)
    path.write_text(json.dumps(vocabulary))
    return root


@pytest.mark.slow
def test_another_llvm_is_matched_by_name(compiler, tmp_path, capsys):
    def from_an_older_llvm(vocabulary):
        def rename(name):
            return "GONE" if name == "MOV32r0" else name

        vocabulary["llvm_version"] = "17.0.0"
        vocabulary["opcodes"] = list(map(rename, vocabulary["opcodes"]))
        names = vocabulary["opcode_names"].items()
        vocabulary["opcode_names"] = {int(n) + 3: rename(name) for n, name in names}

    root = with_numbering(tmp_path, from_an_older_llvm)
    own, theirs = tmp_path / "own", tmp_path / "theirs"
    assert export(root, own) == 0
    assert export(root, theirs, f"--clang_path={compiler.clang.path}") == 0
    assert "1 of the run's" in capsys.readouterr().err

    versions = [metadata(folder)["llvm_version"] for folder in (own, theirs)]
    assert versions == ["17.0.0", ".".join(map(str, compiler.clang.version))]
    old, new = (metadata(folder)["opcode_numbers"] for folder in (own, theirs))
    assert set(old) - set(new) == {"GONE"}
    assert new["COPY"] != old["COPY"]
    encodings = encode_names(theirs, list(new))
    assert len(np.unique(encodings, axis=0)) == len(new)
    np.testing.assert_array_equal(encodings, encode_names(own, list(new)))


def test_bare_numbers_are_not_passed_to_another_llvm(compiler, tmp_path, capsys):
    def without_names(vocabulary):
        numbers = {name: n for n, name in vocabulary["opcode_names"].items()}
        vocabulary["opcodes"] = [f"#{numbers[name]}" for name in vocabulary["opcodes"]]
        vocabulary.update(opcode_names={}, llvm_version="17.0.0")

    root = with_numbering(tmp_path, without_names)
    assert export(root, tmp_path / "out", f"--clang_path={compiler.clang.path}") == 1
    assert "can be matched by name" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_another_architecture_is_refused(compiler, tmp_path, capsys):
    flags = f"--clang_path={compiler.clang.path}", "--target=aarch64-linux-gnu"
    assert export(RUN, tmp_path / "out", *flags) == 1
    assert "opcodes exist for aarch64" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_target_that_the_compiler_lacks(compiler, tmp_path, capsys):
    flags = f"--clang_path={compiler.clang.path}", "--target=z80"
    assert export(RUN, tmp_path / "out", *flags) == 1
    assert "has no target z80" in capsys.readouterr().err


@pytest.mark.slow
def test_an_export_replaces_only_an_export(tmp_path, capsys):
    root = shutil.copytree(RUN, tmp_path / "run")
    output = shutil.copytree(RUN / "encoder" / "best", tmp_path / "out")
    (output / "model.tflite").unlink()
    assert export(root, output) == 0
    names = metadata(output)["opcode_names"]
    assert encode_names(output, names) == pytest.approx(
        encode_names(RUN / "encoder" / "best", names), abs=1e-5
    )
    assert metadata(output)["epoch"] == metadata(RUN / "encoder" / "best")["epoch"]

    (output / "notes.txt").touch()
    for folder in (output, root, root / "encoder" / "best"):
        assert export(root, folder) == 1
        assert "Give --output_dir a new folder" in capsys.readouterr().err
    assert (output / "notes.txt").exists()

    (output / "metadata.json").write_text("mine")
    (output / "output_spec.json").unlink()
    assert export(root, output) == 1 and "or add --overwrite" in capsys.readouterr().err
    assert export(root, root / "encoder" / "best", "--overwrite") == 1
    assert export(root, output, "--overwrite") == 0
    assert metadata(output)["opcode_names"] == names and (output / "notes.txt").exists()


@pytest.mark.slow
def test_quantizing_reports_its_true_cost(tmp_path, capsys):
    # The tiny model has no weight that is large enough to be quantised.
    root, output = tmp_path / "run", tmp_path / "small"
    wide = "model.encoder=@PooledEncoder", "PooledEncoder.width=256"
    flags = helpers.bind(*wide, *helpers.LEAN, "train.max_steps=1")
    assert helpers.train(helpers.COMPACT, root, *flags) == 0
    flags = f"--root_dir={root}", f"--output_dir={output}", "--quantize"
    assert helpers.command("export_encoder", *flags) == 0
    printed = capsys.readouterr().out
    exact, small = (f / "columns.tflite" for f in (root / "encoder/best", output))
    assert small.stat().st_size < 0.6 * exact.stat().st_size
    assert f"columns.tflite: {small.stat().st_size:,} bytes" in printed
    with np.load(root / "sample.npz") as sample:
        before, after = (api.load_encoder(f).encode(sample) for f in (root, output))
    stated = float(re.search(r"error of up to (\S+),", printed)[1])
    assert (
        1e-4 < np.abs(after - before).max() <= 1.1 * stated < np.abs(before).max() / 10
    )

    flags = f"--trace={helpers.COMPACT}", f"--root_dir={tmp_path / 'policy'}"
    assert helpers.command("train_policy", f"--encoder={output}", *flags) == 1
    assert "without --quantize" in capsys.readouterr().err
