import json
import logging

import numpy as np
import pytest

from compiler_opt.base import errors
from compiler_opt.data import vocabulary
from tests import helpers


def test_quantiles_cover_legal_columns_only(training, examples):
    def everything(name):
        return np.concatenate([np.ravel(helpers.get(e, name)) for e in examples])

    sizes = everything("liverange_size")[everything("mask") > 0]
    expected = np.quantile(sizes, np.linspace(0, 1, 1000), method="nearest")
    np.testing.assert_array_equal(
        training.run.vocabulary.quantiles["liverange_size"], expected
    )


@pytest.mark.slow
def test_validation_data_stays_out_of_the_vocabulary(tmp_path, examples):
    training = helpers.prepare(helpers.COMPACT, "data.validation_fraction = 0.3")
    kept = [examples[entry.place.record] for entry in training.split.training]
    seen = {name for example in kept for name in helpers.opcode_names(example).values()}
    everywhere = {name for e in examples for name in helpers.opcode_names(e).values()}
    assert set(training.run.vocabulary.opcodes.names) == seen < everywhere


@pytest.mark.slow
def test_generate_vocab_writes_what_training_builds(tmp_path, training):
    arguments = [f"--input={helpers.COMPACT}", f"--output_dir={tmp_path}"]
    assert helpers.command("generate_vocab", *arguments) == 0
    built, loaded = training.run.vocabulary, vocabulary.load(tmp_path)
    assert (loaded.schema, loaded.flags) == (built.schema, built.flags)
    assert loaded.opcodes.names == built.opcodes.names
    assert loaded.opcodes.numbering == built.opcodes.numbering
    helpers.assert_same(loaded.quantiles, built.quantiles)

    assert helpers.command("generate_vocab", *arguments, "--num_buckets=7") == 0
    assert np.loadtxt(tmp_path / "progress.buckets").shape == (7,)
    other = helpers.write(tmp_path / "trace", helpers.read(helpers.COMPACT)[:1])
    reused = helpers.prepare(
        other, f"vocabulary.directory = '{tmp_path}'"
    ).run.vocabulary
    assert reused.opcodes.names == built.opcodes.names


@pytest.mark.slow
def test_buckets_from_ml_compiler_opt_replace_the_quantiles(tmp_path, training, caplog):
    (tmp_path / "liverange_size.buckets").write_text("0\n6.6e-15\n0.5\n1.0\n")
    (tmp_path / "lr_use_def_freq.buckets").write_text("1\r\n10\r\n\r\n")
    (tmp_path / "use_def_density.buckets").write_text("nan\nnan\n")
    (tmp_path / "reward.buckets").write_text("0\n0\n")
    with caplog.at_level(logging.INFO):
        run = helpers.prepare(
            helpers.COMPACT, f"vocabulary.directory = '{tmp_path}'"
        ).run
    quantiles = run.vocabulary.quantiles
    assert quantiles["liverange_size"].tolist() == pytest.approx([0, 6.6e-15, 0.5, 1])
    assert quantiles["use_def_freq"].tolist() == [1, 10]
    own = training.run.vocabulary.quantiles
    np.testing.assert_array_equal(quantiles["use_def_density"], own["use_def_density"])
    assert "use_def_density" in caplog.text


def test_a_buckets_file_with_text_in_it(tmp_path):
    (tmp_path / "a.buckets").write_text("0\n0,5\n")
    with pytest.raises(
        errors.UserError, match=r"a\.buckets, line 2: '0,5' is not a number"
    ):
        vocabulary.read_buckets(tmp_path / "a.buckets")


def test_a_features_name_cannot_lead_out_of_the_folder(tmp_path, examples):
    helpers.put(
        examples[0], "use_def_/../../x", helpers.get(examples[0], "use_def_read")
    )
    trace = helpers.write(tmp_path / "trace", examples[:1])
    assert (
        helpers.command(
            "generate_vocab", "--input", trace, "--output_dir", tmp_path / "v"
        )
        == 0
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["trace", "v"]
    stored = json.loads((tmp_path / "v" / "vocabulary.json").read_text())
    assert stored["instruction_features"][0]["name"] == "use_def_/../../x"
