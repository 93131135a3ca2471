import re

import numpy as np
import pytest

from compiler_opt.base import errors
from compiler_opt.formats import pretrained
from compiler_opt.pretraining import ensemble, evaluation, warm_start
from compiler_opt.runs import folders
from compiler_opt.schema import opcodes
from compiler_opt.trace import index
from compiler_opt.training import checkpoints
from tests import helpers


@pytest.fixture(scope="module")
def donor(trained):
    return warm_start.Donor.load(folders.RunFolder(trained[0]))


def test_opcodes_and_features_are_matched_by_name(donor, trained, tmp_path, examples):
    for example in examples:
        helpers.renumber(example, 5, "23.0.0")
        helpers.put(
            example, "use_def_a_new_one", helpers.get(example, "use_def_opcode")
        )
        names = example.context.feature["opcode_names"].bytes_list.value
        names[:] = [b"NEW" if name == b"MOV64rm" else name for name in names]
    trace = helpers.write(tmp_path / "trace", examples[8:])
    training = helpers.prepare(trace, "train.seed = 1")
    model, vocabulary = training.step.model, training.run.vocabulary.opcodes
    donor.give(training.run, model)
    ours, theirs = (
        checkpoints.weights_of(model),
        helpers.weights(trained[0], "best.npz"),
    )

    old_names = donor.axes["mlm/bias"][1]
    moved = [n for n in vocabulary.names[:30] if n in old_names]
    assert any(old_names.index(n) != vocabulary.names.index(n) for n in moved)
    table = "encoder/opcode_embedding"
    for name in moved:
        new, old = vocabulary.names.index(name), old_names.index(name)
        helpers.assert_same(ours[table][new + 3], theirs[f"model/{table}"][old + 3])
        helpers.assert_same(
            ours["mlm/kernel"][:, new], theirs["model/mlm/kernel"][:, old]
        )
    unseen = vocabulary.token("NEW")
    helpers.assert_same(ours[table][unseen], theirs[f"model/{table}"][opcodes.UNKNOWN])
    kernel = "encoder/feature_projection/kernel"
    expected = np.concatenate([np.zeros((2, 16)), theirs[f"model/{kernel}"]])
    helpers.assert_same(ours[kernel], expected)
    helpers.assert_same(ours["action/out/kernel"], theirs["model/action/out/kernel"])


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        (
            "Encoder.feed_forward = 8",
            r"contract/kernel is \(32, 16\) there, and \(8, 16\)",
        ),
        ("Encoder.layers = 0", "layer0.* there, and absent here"),
    ],
)
def test_an_encoder_that_does_not_fit(donor, binding, message):
    training = helpers.prepare(helpers.COMPACT, binding)
    with pytest.raises(errors.UserError, match=message):
        donor.give(training.run, training.step.model)


@pytest.mark.usefixtures("sketched_exports")
def test_the_command_starts_where_the_other_run_ended(trained, tmp_path):
    flags = helpers.bind("train.max_steps=1", "train.learning_rate=1e-9")
    assert (
        helpers.train(helpers.COMPACT, tmp_path, f"--warm_start={trained[0]}", *flags)
        == 0
    )
    least = min(line["eval"]["loss"] for line in helpers.metrics(trained[0]))
    assert helpers.metrics(tmp_path)[0]["eval"]["loss"] == pytest.approx(
        least, rel=1e-5
    )


def start_from(donor, gin_file):
    # With nothing held out, the vocabulary has every opcode of the traces.
    traces = [helpers.RANGES, helpers.TRIALS]
    training = helpers.prepare(traces, gin_file=gin_file, warm_start=donor.source)
    donor.give(training.run, training.local_model)
    return training


@pytest.mark.slow
def test_before_its_first_step_it_evaluates_as_its_parent(tmp_path, caplog):
    """Even though it has more opcodes, and reads the context too."""
    folder = folders.RunFolder(pretrained.RUN)
    donor, parent = warm_start.Donor.load(folder), ensemble.Member.load(folder, "best")
    training = start_from(donor, "default.gin")
    old, new = parent.run.vocabulary, training.run.vocabulary
    assert new.opcodes.names[:832] == old.opcodes.names and new.opcodes.names[832:]
    assert len(new.schema.instruction) == len(old.schema.instruction) + 7
    assert "loses" not in caplog.text

    entries = index.build([str(helpers.RANGES)])
    before, _ = evaluation.Evaluator(parent.run, parent.model, entries)()
    after, _ = evaluation.Evaluator(training.run, training.local_model, entries)()
    assert after.pop("unknown_opcode_rate") == 0 < before["unknown_opcode_rate"]
    # The parent has no loss on an opcode that it lacks, and other baselines.
    same = [
        n for n in after if not re.search("^loss|mlm_loss|majority|_mean_|lookup", n)
    ]
    same = [name for name in same if before[name] is not None]
    assert len(same) > 15 and after["mlm_accuracy"] > after["mlm_lookup_accuracy"]
    assert {n: after[n] for n in same} == pytest.approx(
        {n: before[n] for n in same}, 1e-5
    )

    (tmp_path / "mine.gin").write_text("train.epochs = 1")
    start_from(donor, tmp_path / "mine.gin")
    assert re.search(
        r"heads of .* had learned: action, cur_state, next_action, next_state, reward. "
        r".*hidden_units was \[64\], and is now \[128\].*loss_weights.reward is 0.*"
        r"mine.gin takes the place of default.gin.*include 'default.gin'",
        caplog.text,
    )
