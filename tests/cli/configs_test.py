"""Recipes that reach beyond the bundled classes."""

import json
import re

import numpy as np
import pytest

from tests import helpers


@pytest.mark.slow
def test_the_documented_schedule_and_loss_train_a_pooled_encoder(
    tmp_path, monkeypatch, capsys
):
    page = (helpers.ROOT / "docs" / "configuration.md").read_text()
    [code] = re.findall("```python\n(.*?)```", page, re.DOTALL)
    [recipe] = re.findall("```gin\n(.*?)```", page, re.DOTALL)
    (tmp_path / "mine.py").write_text(code)
    (tmp_path / "mine.gin").write_text(recipe)
    monkeypatch.syspath_prepend(tmp_path)
    root = tmp_path / "run"
    bindings = helpers.bind("train.epochs=3", "Encoder.layers=3")
    flags = f"--gin_files={tmp_path / 'mine.gin'}", *bindings
    assert helpers.train(helpers.COMPACT, root, *flags) == 0
    rates = list(helpers.events(root / "train")["learning_rate"].values())
    assert rates == pytest.approx(0.05 / np.sqrt(1 + np.arange(9) / 3))
    lines = helpers.metrics(root)
    assert lines[-1]["train"]["loss"] < lines[0]["train"]["loss"]
    assert lines[-1]["eval"]["next_action_accuracy"] is None
    assert not any("layer0" in name for name in helpers.weights(root))
    exported = json.loads((root / "encoder/best/metadata.json").read_text())
    assert exported["difference_from_keras"] < 1e-4
    # The bundled settings of that class are no concern of the user's.
    assert re.search(r"Not in use [^,\n]* Encoder.layers\.\n", capsys.readouterr().err)
    assert (
        helpers.command("evaluate", "--root_dir", root, "--trace", helpers.DENSE) == 0
    )


WITH_DROPOUT = """
import gin, keras
from compiler_opt.model import pooled_encoder

class Noisy(pooled_encoder.PooledEncoder):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.dropout = keras.layers.Dropout(0.5)

    def call(self, tokens, features, *, layout):
        return super().call(tokens, self.dropout(features), layout=layout)

gin.external_configurable(Noisy)
"""


@pytest.mark.slow
@pytest.mark.usefixtures("sketched_exports")
def test_an_encoder_that_draws_at_random_resumes_exactly(tmp_path, monkeypatch):
    (tmp_path / "noisy.py").write_text(WITH_DROPOUT)
    monkeypatch.syspath_prepend(tmp_path)
    recipe = "import noisy", "model.encoder=@Noisy", "data.validation_fraction=0"
    for name, steps in (("whole", 3), ("cut", 1), ("cut", 3)):
        flags = helpers.bind(*recipe, *helpers.LEAN, f"train.max_steps={steps}")
        assert helpers.train(helpers.COMPACT, tmp_path / name, *flags) == 0
    assert (
        helpers.weights(tmp_path / "cut")["random/0"][1] == 3
    )  # It drew at each step.
    helpers.assert_same_run(tmp_path / "cut", tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["general", "reference"])
def test_a_step_in_bfloat16_has_nearly_the_same_losses(name):
    """The other bundled configs have only layers and heads that these have."""
    losses = []
    for precision in ("float32", "mixed_bfloat16"):
        bindings = f"include '{name}.gin'", f"train.precision = '{precision}'"
        bindings += "Encoder.sketch_size = 8", "range_heads.matching = 1"
        traces = [helpers.LEVELS, helpers.TRIALS]
        training = helpers.prepare(traces, *bindings, "train.batch_size = 8")
        step, batches = training.step, next(training.pipeline.inputs([1])).batches
        [(sums, _)] = step.read([step(batches, 0.1)])
        losses.append({head: float(one.loss) for head, one in sums.items()})
    assert losses[1] == pytest.approx(losses[0], rel=0.05) and losses[0] != losses[1]
