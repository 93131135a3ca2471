import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

from compiler_opt import api
from compiler_opt.export import llvm_rules
from compiler_opt.policy.evictions import examples
from compiler_opt.runtime import tflite
from compiler_opt.schema import features
from compiler_opt.training import step
from tests import compiling, helpers

SMALL = (
    "policy.width=16",
    "policy.layers=1",
    "train.epochs=3",
    "train.batch_size=32",
    "improvement.rounds=2",
    "improvement.heuristic_rounds=1",
    "improvement.epochs=4",
    "improvement.forks_per_function=8",
    "improvement.max_function_decisions=999",
    "train.checkpoint_every_steps=3",
)
CODE = f"--data_path={compiling.ROUND_TRIP}", f"--eval_data_path={compiling.PRESSURE}"


def train(root, *flags):
    return helpers.command(
        "train_policy",
        f"--root_dir={root}",
        f"--trace={helpers.COMPACT}",
        *helpers.bind(*SMALL),
        *flags,
    )


def without_times(root):
    return [line | {"seconds": None} for line in helpers.metrics(root)]


def check_damage_is_mended(root):
    paths = [
        root / f"{name}_policy" / "model.tflite" for name in ("saved", "imitation")
    ]
    whole = [path.read_bytes() for path in paths]
    for path in paths:
        path.write_bytes(b"")
    assert train(root) == 0
    assert [path.read_bytes() for path in paths] == whole


@pytest.mark.slow
def test_a_run_without_an_encoder(compiler, tmp_path, monkeypatch, capsys):
    """One test, since each invocation takes seconds."""
    root = tmp_path / "a rün [1]"
    assert train(root, *CODE) == 0
    assert not (root / "bundle").exists()
    check_the_record(root)
    check_the_best_is_kept(compiler, root, tmp_path)
    check_llvms_rules(shutil.copytree(root / "saved_policy", tmp_path / "policy"))

    check_damage_is_mended(shutil.copytree(root, tmp_path / "damaged"))

    # Stopped within imitation, then between a round's trials and its policy.
    cut, real, left = tmp_path / "cut", step.Step.__call__, []

    def stopping(self, batches, rate):
        if left and not left.pop():
            raise KeyboardInterrupt
        return real(self, batches, rate)

    monkeypatch.setattr(step.Step, "__call__", stopping)
    imitation_steps = helpers.metrics(root)[2]["step"]
    for steps in (4, imitation_steps - 2):
        left[:] = [False] + [True] * steps
        assert train(cut, *CODE) == 130
    assert [line.get("round") for line in helpers.metrics(cut)][-1] == 0
    assert train(cut, *CODE) == 0
    assert without_times(cut) == without_times(root)
    assert helpers.events(cut / "train") == helpers.events(root / "train")

    before = helpers.contents(root)
    for flag, message in (
        ("--gin_bindings=policy.width=8", "policy.width was 16, and is now 8"),
        ("--gin_bindings=expected_regret.power=1", "expected_regret.power was 0.3"),
        ("--gin_bindings=train.epochs=4", "has begun to improve on its imitation"),
        (f"--encoder={helpers.ENCODER}", "another --encoder"),
        (f"--eval_trace={helpers.COLLECTED}", "another --trace"),
    ):
        assert train(root, flag) == 1
        assert message in capsys.readouterr().err.splitlines()[-1]
    after = helpers.contents(root)
    assert {p for p in after if after[p] != before.get(p)} <= {root / "train.log"}


def check_the_record(root):
    lines = helpers.metrics(root)
    assert [line.get("epoch") for line in lines] == [0, 1, 2, None, None, None]
    assert [line.get("round") for line in lines[3:]] == [0, 1, 2]
    assert lines[2]["eval"]["loss"] < lines[0]["eval"]["loss"]
    curves = helpers.events(root / "validation")
    assert list(curves["improvement/score_ratio_geomean"].values()) == pytest.approx(
        [line["eval"]["score_ratio_geomean"] for line in lines[3:]]
    )
    for number in (1, 2):
        trials = examples.load(root / "trials" / f"round000{number}.npz")
        # Where the policy finishes the trials, its own column needs none.
        free = len(trials) if number == 2 else 0
        made = lines[3 + number]["train"]["trials"]
        assert np.isfinite(trials.outcome).sum() == made + free
        assert np.nanmax(np.abs(trials.outcome)) > 0


def check_the_best_is_kept(compiler, root, tmp_path):
    rounds = [line["eval"] for line in helpers.metrics(root)[3:]]
    best = min(
        rounds, key=lambda r: (r["decisions_ratio"] > 1.5, r["cost_ratio_geomean"])
    )
    default, saved = (
        np.array(
            [[f.score, f.cost] for f in compiling.build(way, tmp_path).allocations()]
        )
        for way in (compiler, compiling.with_policy(compiler, root))
    )
    assert np.exp(np.log(saved / default).mean(axis=0)) == pytest.approx(
        [best["score_ratio_geomean"], best["cost_ratio_geomean"]]
    )
    metadata = json.loads((root / "saved_policy" / "metadata.json").read_text())
    assert metadata["round"] == rounds.index(best)


def check_llvms_rules(folder):
    assert llvm_rules.violations(folder) + llvm_rules.policy_violations(folder) == []
    interpreter = tflite.start((folder / "model.tflite").read_bytes())
    names = {features.MASK, *features.STATE}
    assert {t["name"] for t in interpreter.get_input_details()} == {
        f"action_{name}:0" for name in names
    }
    loaded = tf.saved_model.load(str(folder), tags=["serve"])
    action = loaded.signatures["action"]
    specs = action.structured_input_signature[1]
    assert set(specs) == names and len(names) == 21
    inputs = {
        name: np.full(spec.shape, np.nan if spec.dtype.is_floating else 0)
        for name, spec in specs.items()
    }
    inputs["mask"][0, 5] = 1
    # A release build compiles it with XLA.
    compiled = tf.function(action, jit_compile=True, autograph=False)
    chosen = compiled(**{n: tf.cast(v, specs[n].dtype) for n, v in inputs.items()})
    assert chosen["index_to_evict"].dtype == tf.int64
    assert chosen["index_to_evict"].numpy().tolist() == [5]


@pytest.mark.slow
def test_a_policy_with_one_output_starts_another_unchanged(compiler, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    assert train(first, "--gin_bindings=policy.exports_logits=False") == 0
    check_llvms_rules(first / "saved_policy")
    content = (first / "saved_policy" / "model.tflite").read_bytes()
    assert len(tflite.output_names(content)) == 1
    assert train(second, f"--warm_start={first}") == 0
    assert not (second / "metrics.jsonl").exists()
    built = [
        compiling.build(way, tmp_path / "out").object_file.read_bytes()
        for way in (
            compiler,
            *(compiling.with_policy(compiler, r) for r in (first, second)),
        )
    ]
    assert built[0] != built[1] == built[2]


@pytest.mark.slow
def test_an_untrained_encoder_is_fine_tuned_and_exported(tmp_path):
    bindings = helpers.bind("policy.fine_tune=True", "train.max_steps=2")
    flags = "--encoder=untrained", "--gin_files=tiny.gin", *bindings
    assert train(tmp_path, *flags) == 0
    dense = next(api.read_trace(helpers.COMPACT)).padded(64)
    before, after = (
        api.load_encoder(tmp_path / name).encode(dense)
        for name in ("start_encoder", "saved_policy/encoder")
    )
    assert 1e-3 < np.abs(after - before).max() < np.abs(before).max()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--encoder=nowhere", "nowhere is not an exported encoder"),
        ("--eval_data_path=a.c", "needs --data_path"),
        ("--data_path=nowhere", "no file matches nowhere"),
        ("--gin_bindings=policy.fine_tune=True", "Give --encoder"),
        ("--gin_bindings=train.static_shapes=True", "only pretraining has"),
        ("--gin_bindings=improvement.rounds=-1", "improvement.rounds is -1"),
        ("--gin_bindings=improvement.objective='ranking'", "without quotes"),
        ("--gin_bindings=expected_regret.power=9", "expected_regret.power is 9"),
        ("--warm_start=nowhere", "nowhere is not a policy"),
        ("--warm_start=pretrained-stock", "has a network of another size"),
        ("--gin_files=ranges.gin", "Give --data_path"),
        ("--gin_bindings=improvement.measure='time'", "improvement.measure is 'time'"),
        (f"--trace={helpers.STOCK}", "it has no instructions"),
    ],
)
def test_bad_input_is_one_message_and_leaves_nothing(tmp_path, capsys, flag, message):
    assert train(tmp_path / "run", flag)
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_a_pretraining_run_is_not_overwritten(tmp_path, capsys):
    root = shutil.copytree(helpers.FIXTURES / "run_v1", tmp_path / "run")
    assert train(root) == 1
    assert "never overwritten" in capsys.readouterr().err
