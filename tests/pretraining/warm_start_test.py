import numpy as np
import pytest

from compiler_opt.base import errors
from compiler_opt.pretraining import warm_start
from compiler_opt.runs import folders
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
    fresh = checkpoints.weights_of(model)
    donor.give(training.run, model)
    ours, theirs = (
        checkpoints.weights_of(model),
        helpers.weights(trained[0], "best.npz"),
    )

    old_names = donor.labels["mlm/bias"][1]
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
    helpers.assert_same(ours[table][unseen], fresh[table][unseen])
    kernel = "encoder/feature_projection/kernel"
    expected = np.concatenate([fresh[kernel][:2], theirs[f"model/{kernel}"]])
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
