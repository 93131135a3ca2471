"""What the word pretrained stands for."""

import json
import shutil

import pytest

from compiler_opt import api
from compiler_opt.formats import export_files, policy_files, pretrained
from compiler_opt.runtime import tflite
from compiler_opt.schema import features
from tests import compiling, helpers

CROSS = "--cflags=--target=aarch64-linux-gnu"


@pytest.mark.parametrize(
    ("word", "target", "expected"),
    [
        ("pretrained", "", "x86_64"),
        ("pretrained", "riscv64-unknown-linux-gnu", "x86_64"),
        ("pretrained", "aarch64-unknown-linux-gnu", "aarch64"),
        ("pretrained-aarch64", "x86_64-pc-linux-gnu", "aarch64"),
    ],
)
def test_each_encoder_has_the_released_size_and_its_own_target(word, target, expected):
    export = export_files.named(word, lambda: target)
    assert (export.numbering.compiler[0], export.encoding_size) == (expected, 32)


def test_the_encoder_takes_a_trace_of_the_first_release():
    function = next(api.read_trace(helpers.COLLECTED))
    encodings = api.load_encoder("pretrained").encode(
        function.padded(64), function.numbering
    )
    assert encodings.shape == (function.decisions, 33, 32) and encodings.any()


def test_the_stock_policy_has_only_what_llvm_offers_and_one_output():
    saved = policy_files.named("pretrained-stock")
    assert saved.encoder is None and list(saved.outputs) == [features.ACTION]
    assert len(tflite.output_names(tflite.read(saved.folder / "model.tflite"))) == 1


@pytest.mark.slow
@pytest.mark.usefixtures("sketched_exports")
def test_commands_pick_by_the_target_of_their_input(collect, tmp_path, capsys):
    assert collect(compiling.PRESSURE, CROSS)
    trace, output = f"--trace={collect.path}", tmp_path / "metrics.json"
    flags = "--root_dir=pretrained", trace, f"--output={output}"
    assert helpers.command("evaluate", *flags) == 0
    assert json.loads(output.read_text())["unknown_opcode_rate"] < 0.1

    flags = "--warm_start=pretrained", trace, f"--root_dir={tmp_path / 'warm'}"
    bindings = helpers.bind("train.max_steps=1", "data.row_kinds=1")
    bindings += helpers.bind("data.validation_fraction=0", *helpers.NO_COLUMN_HEADS)
    assert helpers.command("train_semisupervised", *flags, *bindings) == 0
    assert f"weights of {pretrained.AARCH64_RUN}" in capsys.readouterr().err

    flags = "--gin_files=ranges.gin", "--gin_bindings=improvement.rounds=0", CROSS
    flags += "--encoder=pretrained", f"--data_path={compiling.PRESSURE}"
    assert helpers.command("train_policy", *flags, f"--root_dir={tmp_path / 'p'}") == 0
    assert policy_files.find(tmp_path / "p").numbering.compiler[0] == "aarch64"


@pytest.mark.slow
def test_a_run_on_an_earlier_pretrained_encoder_resumes_by_the_word(tmp_path):
    flags = f"--trace={helpers.COLLECTED}", "--encoder=pretrained"
    other = shutil.copytree(helpers.POLICY_RUN, tmp_path / "other")
    shutil.copytree(helpers.ENCODER, other / "start_encoder")
    assert helpers.command("train_policy", f"--root_dir={other}", *flags) == 1
    stored = helpers.FIXTURES / "policy_run_v1_pretrained"
    root = shutil.copytree(stored, tmp_path / "run")
    assert helpers.command("train_policy", f"--root_dir={root}", *flags) == 0
    kept = policy_files.find(root).encoder.identity
    assert kept == export_files.find(stored / "start_encoder").identity
    assert kept != export_files.find(pretrained.ENCODER).identity
