"""The outcomes and registers that a real clang records in a trace."""

import collections

import numpy as np
import pytest

from compiler_opt.clang import host
from tests import compiling, helpers

pytestmark = pytest.mark.slow


def trials_of(example):
    """Returns the step, the column and the outcome of each trial."""
    outcomes = np.stack(helpers.get(example, "outcome"))
    actions = np.concatenate(helpers.get(example, "index_to_evict"))
    tried = np.isfinite(outcomes).any(axis=1)
    assert (outcomes[tried, actions[tried]] == 0).all()
    return [
        (step, column, outcomes[step, column])
        for step, column in np.argwhere(np.isfinite(outcomes)).tolist()
        if column != actions[step]
    ]


@pytest.mark.parametrize("policy", [None, "random"])
def test_an_outcome_is_what_choosing_its_column_costs(
    collect, compiler, tmp_path, policy
):
    flags = [f"--policy_path={policy}"] if policy else []
    examples = collect(compiling.PRESSURE, "--trials=15", *flags)
    compiler = compiling.with_policy(compiler, policy) if policy else compiler
    example, trials = examples[0], trials_of(examples[0])
    assert len(trials) == 15
    name = compiling.text(example, "function").encode()
    [cost] = example.context.feature["cost"].float_list.value
    for choose in (min, max):
        step, column, outcome = choose(trials, key=lambda trial: trial[2])
        advisor = compiling.Scripted({(name, step): host.Answer(column)})
        forced = compiling.build(compiler, tmp_path, advisor).functions()
        [results] = [function.results for function in forced if function.name == name]
        assert results["cost"] / cost - 1 == pytest.approx(outcome, abs=1e-6)
    assert len({outcome for *_, outcome in trials}) > 1


def test_trials_repeat_and_change_nothing_else(collect, compiler, tmp_path, capsys):
    tried = collect(compiling.PRESSURE, "--trials=4")
    assert "the outcomes of 8 trial(s)" in capsys.readouterr().out
    first = collect.path.read_bytes()
    collect(compiling.PRESSURE, "--trials=4")
    assert collect.path.read_bytes() == first
    for example in tried:
        del helpers.lists(example)["outcome"]
    assert tried == collect(compiling.PRESSURE)
    done = compiling.build(compiler, tmp_path / "tried", log="decisions", trials=4)
    plain = compiling.build(compiler.plain(), tmp_path / "plain")
    assert done.object_file.read_bytes() == plain.object_file.read_bytes()


def test_hot_decisions_are_favoured(collect):
    example = collect(compiling.PRESSURE, "--trials=80")[0]
    heat = np.array([f.mean() for f in helpers.get(example, "use_def_freq")])
    sampled = heat[[step for step, *_ in trials_of(example)]]
    assert np.mean(sampled > np.median(heat)) > 0.65


def test_a_function_that_never_ran_gets_no_trials(collect, compiler, tmp_path):
    ir = tmp_path / "a.ll"
    compiling.run(compiler, "-O2", "-S", "-emit-llvm", compiling.PRESSURE, "-o", ir)
    head, brace, rest = ir.read_text().partition(" {\n")
    count = '!9999 = !{!"function_entry_count", i64 0}\n'
    ir.write_text(f"{head} !prof !9999{brace}{rest}{count}")
    entry = {"directory": ".", "file": "a.ll", "command": "clang -O2 -c a.ll"}
    database = compiling.put(tmp_path / "compile_commands.json", [entry])
    found = {
        "entry_count" in example.context.feature: "outcome" in helpers.lists(example)
        for example in collect(database, "--trials=2")
    }
    assert found == {True: False, False: True}


def test_a_register_has_one_number_at_any_width(compiler, tmp_path):
    numbers = collections.defaultdict(set)
    traced = compiling.build(compiler, tmp_path, log="decisions").functions()
    noted = compiling.build(compiler, tmp_path, log="notes").functions()
    for function, notes in zip(traced, noted, strict=True):
        rows = function.lists.get("register", np.zeros(0)).reshape(-1, 33)
        for row, decision in zip(rows, notes.fields["decisions"], strict=True):
            for column in decision["columns"]:
                numbers[column["register"]].add(row[column["column"]])
    assert numbers[""] == {0}
    assert numbers["EBX"] == numbers["RBX"] != numbers["RBP"]
    assert all(len(found) == 1 for found in numbers.values())
