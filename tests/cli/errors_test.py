"""Bad input gets one message and a failing status, and leaves no run behind."""

import re

import pytest

from tests import helpers


@pytest.fixture
def refused(tmp_path, capsys):
    def check(message, trace, *arguments, root=tmp_path / "run"):
        assert helpers.train(trace, root, *arguments) != 0
        output = capsys.readouterr()
        pattern = f"(The run is resumed.*\n)?(Not in use.*\n)?error: .*{message}.*\n"
        assert re.fullmatch(pattern, output.err), output.err
        assert not (tmp_path / "run").exists()

    return check


def test_no_file_matches(refused, tmp_path):
    refused(r"no file matches .*\*\.gz", tmp_path / "*.gz")
    (tmp_path / "empty").mkdir()
    refused("no file matches", tmp_path / "empty")
    refused("no file matches", "")


def test_no_decisions(refused, tmp_path):
    refused("no decisions in .*empty", helpers.write(tmp_path / "empty", [b""]))


def test_not_a_tfrecord(refused):
    refused("LICENSE: it is not a TFRecord", helpers.ROOT / "LICENSE")


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_a_cut_file(refused, tmp_path, examples, compression):
    path = helpers.write(tmp_path / "cut", examples[:3], compression)
    path.write_bytes(path.read_bytes()[:-50])
    refused("cut, record 2: the file is cut short.*--skip_bad_records", path)
    refused("cut, record 2", helpers.COMPACT, f"--eval_trace={path}")


def test_an_invalid_record(refused, tmp_path, examples):
    helpers.lists(examples[4])["mask"].feature.add()
    refused(
        "bad, record 4: .*unequal length", helpers.write(tmp_path / "bad", examples)
    )


@pytest.mark.parametrize("arguments", [[], ["--skip_bad_records"]])
def test_a_stock_trace(refused, arguments):
    refused("stock.tfrecord.gz.* no instructions.*use_def_", helpers.STOCK, *arguments)


def test_validation_data_that_lacks_a_feature(refused, tmp_path, examples):
    del helpers.lists(examples[0])["use_def_read"]
    helpers.put(
        examples[0], "progress", [v + 1 for v in helpers.get(examples[0], "progress")]
    )
    examples[0].context.feature["function"].bytes_list.value[:] = [b"another"]
    path = helpers.write(tmp_path / "less", examples[:1])
    refused(
        "less, record 0: it lacks use_def_read", helpers.COMPACT, f"--eval_trace={path}"
    )


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("train.epoch=3", "Did you mean train.epochs"),
        ("train.epochs=three", "train.epochs=three"),
        ("train.epochs='3'", "train.epochs is '3'"),
        ("train.batch_size=0", "train.batch_size is 0"),
        ("train.learning_rate=-1", "train.learning_rate is -1"),
        ("train.schedule='cosine'", "train.schedule is 'cosine'"),
        ("train.schedule=@warmup_cosine()", "warmup_cosine"),
        ("train.schedule=@Adam", "train.schedule is"),
        ("train.schedule=@multi_step_decay", "boundaries is .*a list of numbers"),
        ("train.optimizer=@Adam()", "leave out the parentheses"),
        ("Adam.beta_1='high'", "train.optimizer is 'Adam', which fails"),
        ("Adam.beta_1=1.0", "first step is not finite"),
        ("Adam.beta1=0.5", "beta1 cannot be set on Adam. Did you mean Adam.beta_1"),
        ("AdamW.weight_decay=0.1", "Did you mean train.weight_decay"),
        ("SGD.learning_rate=0.1", "Did you mean train.learning_rate"),
        ("train.precision='mixed_float16'", "one of .*mixed_bfloat16"),
        ("train.keep_checkpoints=1", "at least 2"),
        ("losses.action=@huber", "losses.action is 'huber', which fails"),
        ("losses.cur_state=@focal", "losses.cur_state is 'focal', which fails"),
        ("model.encoder=@huber", "model.encoder is 'huber', which fails"),
        ("model.encoder='Encoder'", "model.encoder is 'Encoder', which fails"),
        ("train.optimizer=@warmup_cosine", "train.optimizer is"),
        ("masking.rate=2", "masking.rate is 2"),
        ("Encoder.heads=3", "Encoder.heads is 3.*divisor"),
        ("Encoder.pooling='mean'", "Encoder.pooling is 'mean'"),
        ("vocabulary.directory='nowhere'", "folder of .buckets files"),
        ("data.instruction_features=['use_def_density']", "other than use_def_density"),
    ],
)
def test_a_wrong_setting(refused, binding, message):
    refused(message, helpers.COMPACT, f"--gin_bindings={binding}")


def test_wrong_flags(refused):
    refused("Did you mean: eval_trace", helpers.COMPACT, "--eval_trac=x")
    refused("Put quotes around a glob", helpers.COMPACT, helpers.DENSE)
    refused("root_dir", helpers.COMPACT, root="")


def test_an_unwritable_root_dir(refused, tmp_path):
    (tmp_path / "file").touch()
    refused(
        "cannot write to .*file/run", helpers.COMPACT, root=tmp_path / "file" / "run"
    )


def test_stopping_by_a_validation_loss_that_there_is_not(refused):
    flags = helpers.bind("data.validation_fraction=0", "train.patience=2")
    refused("train.patience needs a validation loss", helpers.COMPACT, *flags)


@pytest.mark.parametrize(
    ("bindings", "trace", "message"),
    [
        (["Encoder.heads=4"], None, "Encoder.heads was 2, and is now 4"),
        (["model.encoder=@PooledEncoder"], None, "was @Encoder, and is now @Pooled"),
        (["train.optimizer=@SGD", "train.seed=1"], None, "now @SGD; train.seed was 0"),
        (
            [],
            slice(3, None),
            r"differs in its opcodes \(\w.* training decisions differ",
        ),
    ],
)
def test_another_run_is_never_overwritten(
    refused, trained, tmp_path, examples, bindings, trace, message
):
    before = helpers.contents(trained[0])
    path = helpers.write(tmp_path / "other", examples[trace or slice(None)])
    flags = helpers.bind(*bindings)
    refused(f"already holds a run.*{message}", path, *flags, root=trained[0])
    assert helpers.contents(trained[0]) == before


def test_a_trace_that_differs_only_in_a_label_is_another_run(
    refused, trained, tmp_path, examples
):
    for example in examples:
        _, *rest = helpers.get(example, "index_to_evict")
        helpers.put(example, "index_to_evict", [[-1], *rest])
    path = helpers.write(tmp_path / "other", examples)
    refused("training decisions have other labels", path, root=trained[0])


def test_another_programs_run_is_never_overwritten(refused, tmp_path):
    (tmp_path / "theirs" / "policy").mkdir(parents=True)
    refused(
        "it has policy.*cannot be resumed", helpers.COMPACT, root=tmp_path / "theirs"
    )
    assert [path.name for path in (tmp_path / "theirs").iterdir()] == ["policy"]


def test_a_runs_vocabulary_is_never_overwritten(trained):
    flags = "--input", helpers.DENSE, "--output_dir", trained[0] / "vocab"
    before = helpers.contents(trained[0])
    assert helpers.command("generate_vocab", *flags) == 1
    assert helpers.contents(trained[0]) == before


def test_help_has_none_of_absls_additions(capsys):
    assert helpers.command("evaluate", "--help") == 0
    said = capsys.readouterr().out
    assert "--checkpoint=best|last\n" in said
    assert ".;" not in said and "repeat this option" not in said
