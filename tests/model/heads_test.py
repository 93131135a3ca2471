"""Heads that users add, as docs/adding_a_head.md shows."""

import json
import re

import numpy as np
import pytest

from compiler_opt.base import errors
from tests import helpers

PAGE = (helpers.ROOT / "docs" / "adding_a_head.md").read_text()
# Each must include default.gin, in whose place these tests use a smaller config.
FROM_LABELS, FROM_CODE = map(
    "".join, re.findall("```gin\n(.*?)include 'default.gin'(.*?)```", PAGE, re.DOTALL)
)
[CODE] = re.findall("```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def labelled(tmp_path, examples):
    """A trace in which some steps of some functions have labels, and those labels."""
    costs, choices = [], []
    for example in examples[::2]:
        masks, counts = (helpers.get(example, n) for n in ("mask", "instruction_count"))
        cost = [count * 100.0 for count in counts]
        best = [[np.flatnonzero(mask)[0]] for mask in masks]
        cost[0], best[-1] = np.full(33, np.nan), [-1]
        helpers.put(example, "spill_cost", cost)
        helpers.put(example, "best_column", best)
        costs += [c[m > 0] for c, m in zip(cost[1:], masks[1:], strict=True)]
        choices += [column for [column] in best[:-1]]
    path = helpers.write(tmp_path / "trace", examples)
    return path, np.concatenate(costs), np.array(choices)


@pytest.mark.slow
def test_heads_learn_from_the_decisions_that_have_labels(labelled, caplog):
    trace, costs, choices = labelled
    training = helpers.prepare(
        trace,
        FROM_LABELS,
        "train.batch_size = 999",
        *helpers.LEAN,
        "loss_weights.mlm = 0",
    )
    assert "ignoring" not in caplog.text
    [batch] = training.pipeline.batches(seed=1)
    first, *_, last = (helpers.step(training, [batch], 0.01).sums for _ in range(60))
    assert first["spill_cost"].count == costs.size
    assert first["spill_cost"].baseline == pytest.approx(costs.size, rel=1e-4)
    assert first["oracle"].count == choices.size
    assert first["oracle"].baseline == np.bincount(choices).max()
    assert last["spill_cost"].score < 0.5 * last["spill_cost"].baseline
    assert last["oracle"].loss < 0.8 * first["oracle"].loss


@pytest.mark.slow
@pytest.mark.usefixtures("sketched_exports")
def test_a_head_in_python_is_added_by_a_warm_start_and_then_evaluated(
    trained, tmp_path, monkeypatch, capsys
):
    (tmp_path / "lengths.py").write_text(CODE)
    monkeypatch.syspath_prepend(tmp_path)
    root, output = tmp_path / "run", tmp_path / "metrics.json"
    flags = helpers.bind(FROM_CODE, "loss_weights.next_state=0", "train.epochs=1")
    assert (
        helpers.train(helpers.COMPACT, root, f"--warm_start={trained[0]}", *flags) == 0
    )
    assert "start untrained: length." in capsys.readouterr().err
    layers = {name.split("/")[1] for name in helpers.weights(root) if "model/" in name}
    assert layers == {"encoder", "cur_state", "action", "next_action", "mlm", "length"}
    assert len(helpers.events(root / "train")["loss/length"]) == 3

    flags = f"--root_dir={root}", f"--trace={helpers.COMPACT}", f"--output={output}"
    assert helpers.command("evaluate", *flags) == 0
    counts = np.concatenate(
        [
            count[mask > 0]
            for e in helpers.read(helpers.COMPACT)
            for count, mask in zip(
                helpers.get(e, "instruction_count"), helpers.get(e, "mask"), strict=True
            )
        ]
    )
    baseline = np.mean((np.log1p(counts) - 2.5) ** 2)
    assert json.loads(output.read_text())["length_mean_mse"] == pytest.approx(baseline)
    assert re.search(f"length error .* mean {baseline:.4f}", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        (
            "loss_weights.acton = 1",
            r"names no head\. Did you mean loss_weights\.action",
        ),
        ("losses.reach = @huber", r"names no head\. Add it to model\.heads"),
        ("model.heads = {'mlm': @ValueHead}", "set it to new names"),
        ("model.heads = [@ValueHead]", "set it to new names"),
        ("model.heads = {'a': 'ValueHead'}", r"model\.heads\['a'\] is 'ValueHead'"),
        (
            "model.heads = {'a': @ValueHead}",
            "needs the feature list a, and no training",
        ),
    ],
)
def test_a_head_that_cannot_be(binding, message):
    with pytest.raises(errors.UserError, match=message):
        helpers.prepare(helpers.COMPACT, binding)
