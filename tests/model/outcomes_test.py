"""The heads that read a trace's outcomes and registers."""

import json
import logging

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies

from compiler_opt.base import errors
from compiler_opt.data import streak_format
from compiler_opt.pretraining import evaluation
from compiler_opt.schema import features
from tests import helpers

ON = "loss_weights.reward = 1"
ALONE = *helpers.LEAN, "loss_weights.mlm = 0"


def stacked(name):
    return np.concatenate([helpers.get(e, name) for e in helpers.read(helpers.TRIALS)])


@pytest.mark.slow
def test_the_reward_head_learns_and_its_regret_stands_beside_the_baselines():
    training = helpers.prepare(helpers.TRIALS, ON, "train.batch_size = 999", *ALONE)
    [batch] = training.pipeline.batches(seed=1)
    model = training.step.model
    outcomes = stacked("outcome")
    outcomes = outcomes[np.isfinite(outcomes).any(axis=1)]
    first, *_, last = (helpers.step(training, [batch], 0.01).sums for _ in range(80))
    assert first["reward"].count == np.isfinite(outcomes).sum() - len(outcomes)
    assert last["reward"].score < 0.5 * last["reward"].baseline

    def metrics(predictions):
        tally = evaluation.Tally(training.run, model)
        tally.add(features.DECISIONS, batch, predictions)
        return tally.metrics()

    learned, best = metrics(model(batch)), np.nanmin(outcomes, axis=1)
    assert learned["reward_heuristic_regret"] == pytest.approx(-best.mean(), rel=1e-4)
    assert learned["reward_random_regret"] == pytest.approx(
        (np.nanmean(outcomes, axis=1) - best).mean(), rel=1e-4
    )
    assert learned["reward_regret"] < learned["reward_heuristic_regret"]
    truth = model.objective.on["reward"].targets(batch)
    assert metrics({"reward": truth})["reward_regret"] == 0


@pytest.mark.slow
@pytest.mark.usefixtures("sketched_exports")
def test_evaluate_and_report_show_the_regret(tmp_path, capsys):
    root, output, page = tmp_path / "run", tmp_path / "a.json", tmp_path / "a.html"
    bindings = helpers.bind(ON, "data.align_registers = True", "train.max_steps = 2")
    bindings += helpers.bind(*ALONE)
    assert helpers.train(helpers.TRIALS, root, *bindings) == 0
    capsys.readouterr()
    flags = f"--root_dir={root}", f"--trace={helpers.TRIALS}", f"--output={output}"
    assert helpers.command("evaluate", *flags) == 0
    regret = json.loads(output.read_text())["reward_heuristic_regret"]
    assert f"heuristic {regret:.3%}, random" in capsys.readouterr().out
    assert helpers.command("report", f"--root_dir={root}", f"--output={page}") == 0
    assert "reward, regret" in page.read_text()


@pytest.mark.slow
def test_traces_without_outcomes_or_registers_still_train(batch, caplog):
    caplog.set_level(logging.INFO)
    training = helpers.prepare(helpers.COMPACT, ON, "data.align_registers = True")
    assert "The reward head is off" in caplog.text
    assert training.run.idle_heads == ("reward",)
    assert "reward" not in training.step.model.objective.on
    helpers.assert_same(next(training.pipeline.batches(seed=1)), batch)
    with pytest.raises(errors.UserError, match="only the reward head is on"):
        helpers.prepare(helpers.COMPACT, ON, *ALONE)


@pytest.mark.slow
def test_the_next_action_is_the_column_that_has_its_register_now():
    training = helpers.prepare(helpers.TRIALS, "data.align_registers = True")
    examples = {
        example.context.feature["function"].bytes_list.value[0].decode(): example
        for example in helpers.read(helpers.TRIALS)
    }
    evaluator = evaluation.Evaluator(
        training.run, training.local_model, training.split.training
    )
    batches = [batch for _, batch, _ in evaluator.predictions()]
    targets = iter(np.concatenate([batch.next.action for batch in batches]))
    moved = 0
    for entry in evaluator.entries:
        registers = helpers.get(examples[entry.name], "register")
        actions = np.concatenate(helpers.get(examples[entry.name], "index_to_evict"))
        for step in range(entry.decisions):
            target = next(targets)
            if target >= 0 and (wanted := registers[step + 1][actions[step + 1]]):
                if list(registers[step]).count(wanted) == 1:
                    assert registers[step][target] == wanted
                    moved += target != actions[step + 1]
            elif target >= 0:
                assert target == 32
    assert moved


@hypothesis.given(
    strategies.integers(0, 2**16), strategies.integers(1, 6), strategies.integers(1, 5)
)
def test_alignment_loses_no_column_and_keeps_registers_in_place(seed, columns, shift):
    random = np.random.default_rng(seed)
    registers = random.integers(0, 5, (4, columns))
    found = streak_format.successors(
        random.random((4, columns)) < 0.5, registers, shift
    )
    assert (np.sort(found) == np.arange(columns)).all()
    assert (found[:, -1] == columns - 1).all()
    for now, later, order in zip(registers, registers[shift:], found, strict=False):
        for register in (set(now[:-1]) & set(later[:-1])) - {0}:
            assert later[order[list(now).index(register)]] == register
