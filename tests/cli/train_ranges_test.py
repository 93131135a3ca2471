"""train_policy, for a policy that acts on live ranges."""

import json
import shutil
import signal

import numpy as np
import pytest

from compiler_opt import api
from compiler_opt.policy import improvement
from compiler_opt.policy.ranges import exploration, trials
from tests import compiling, helpers

pytestmark = pytest.mark.slow

CODE = f"--data_path={compiling.PRESSURE}", f"--eval_data_path={compiling.PRESSURE}"
SMALL = (
    "ranges.members=2",
    "policy.width=8",
    "ranges.trials_per_function=48",
    "ranges.anchor=0.02",
    "improvement.rounds=3",
    "improvement.epochs=60",
    "improvement.learning_rate=0.01",
    "improvement.max_function_decisions=999",
)


def train(root, *flags):
    return helpers.command("train_policy", f"--root_dir={root}", *flags)


def small(root, *flags):
    return train(root, "--gin_files=ranges.gin", *CODE, *helpers.bind(*SMALL), *flags)


def costs(compiler, folder):
    return np.array([f.cost for f in compiling.build(compiler, folder).allocations()])


def check_damage_is_mended(root, capsys):
    model = root / "saved_policy" / "model.tflite"
    whole = model.read_bytes()
    model.write_bytes(b"")
    assert train(root) == 0
    assert model.read_bytes() == whole
    assert "is damaged, so it is exported again" in capsys.readouterr().err


def test_improvement_finds_an_allocation_that_is_known_to_be_cheaper(
    compiler, tmp_path, capsys, monkeypatch
):
    root = tmp_path / "a rün [1]"
    assert small(root) == 0
    said = capsys.readouterr().err
    assert said.index("too little code: 2 function(s)") < said.index("round 0")
    # Measured plans show that the heuristic's allocation can be beaten.
    assert trials.load(root / "trials" / "round0001.npz").outcomes.min() < -0.005
    rounds = [line["eval"]["cost_ratio_geomean"] for line in helpers.metrics(root)]
    assert rounds[0] == 1 and min(rounds) < 0.998
    default, built = (
        costs(way, tmp_path)
        for way in (compiler, compiling.with_policy(compiler, root))
    )
    assert (built <= default).all() and (built < default).any()
    metadata = json.loads((root / "saved_policy" / "metadata.json").read_text())
    assert metadata["round"] == np.argmin(rounds) and "x86_64" in metadata["target"]
    page = tmp_path / "report.html"
    assert helpers.command("report", f"--root_dir={root}", f"--output={page}") == 0

    check_damage_is_mended(shutil.copytree(root, tmp_path / "damaged"), capsys)

    # Stopped between a round's trials and its policy.
    cut, real, left = tmp_path / "cut", improvement.fit, [False, True]

    def stopping(*arguments):
        if left and not left.pop():
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(improvement, "fit", stopping)
    assert small(cut) == 130 and len(helpers.metrics(cut)) == 2
    assert train(cut, *CODE) == 0
    whole, resumed = (
        [line | {"seconds": 0} for line in helpers.metrics(run)] for run in (root, cut)
    )
    assert whole == resumed
    assert train(cut, "--warm_start=pretrained", "--encoder=none") == 1


def test_a_warm_start_begins_with_the_pretrained_policy(compiler, tmp_path, capsys):
    root = tmp_path / "run"
    assert train(root, "--warm_start=pretrained", f"--trace={helpers.COMPACT}") == 0
    printed = capsys.readouterr()
    assert "--trace is not read" in printed.err and "as it started" in printed.out
    ours, theirs = (
        compiling.build(
            compiling.with_policy(compiler, p), tmp_path / "out"
        ).allocations()
        for p in (root, "pretrained")
    )
    assert [f.cost for f in ours] == [f.cost for f in theirs]
    assert costs(compiler, tmp_path).tolist() != [f.cost for f in ours]

    # At this rate a round learns nothing, so it ends where its fit began.
    bindings = helpers.bind("improvement.rounds=1", "improvement.epochs=2")
    bindings += helpers.bind("improvement.learning_rate=1e-12")
    bindings += helpers.bind("improvement.max_function_decisions=999")
    assert train(root, "--warm_start=pretrained", *CODE, *bindings) == 0
    first, second = (
        line["eval"]["cost_ratio_geomean"] for line in helpers.metrics(root)
    )
    assert 1 != first == second
    assert train(root, f"--warm_start={helpers.FIXTURES / 'policy_v2'}") == 1


def test_an_encoder_is_fine_tuned_by_the_trials(compiler, tmp_path):
    flags = f"--encoder={helpers.ENCODER}", "--gin_bindings=policy.fine_tune=True"
    assert small(tmp_path, *flags) == 0
    dense = next(api.read_trace(helpers.COMPACT)).padded(64)
    before, after = (
        api.load_encoder(tmp_path / name).encode(dense)
        for name in ("start_encoder", "saved_policy/encoder")
    )
    assert np.abs(after - before).max() > 1e-3


def test_the_time_limit_stops_a_round_and_keeps_the_best_so_far(
    compiler, tmp_path, monkeypatch, capsys
):
    """The alarm is raised by hand, in a round that would otherwise never end."""
    real = exploration.RangeExplorer.explore

    def endless(self, excerpt, children):
        assert 0 < signal.getitimer(signal.ITIMER_REAL)[0] < 500
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        children.run([shutil.which("sleep"), "1000"], 1000, {})
        return real(self, excerpt, children)

    monkeypatch.setattr(exploration.RangeExplorer, "explore", endless)
    assert small(tmp_path, "--gin_bindings=improvement.max_seconds=500") == 0
    printed = capsys.readouterr()
    assert "Stopping at improvement.max_seconds" in printed.err
    assert "from round 0" in printed.out and not (tmp_path / "bundle").exists()


def test_time_that_is_spent_already_starts_nothing():
    with improvement.TimeLimit(5, spent=6).running():
        signal.pause()
        pytest.fail("the limit let it go on")
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
