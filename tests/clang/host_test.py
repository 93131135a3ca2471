"""The plugin and its host, with a real clang."""

import os
import socket
import subprocess
import uuid

import numpy as np
import pytest

from compiler_opt.base import errors
from compiler_opt.clang import host, jobs, messages, module
from compiler_opt.schema import features
from tests import compiling, helpers
from tests.compiling import Scripted


def test_the_host_hears_what_the_log_holds_and_changes_nothing(compiler, tmp_path):
    advisor = Scripted()
    done = compiling.build(compiler, tmp_path / "heard", advisor, log="decisions")
    expected = compiling.build(compiler.plain(), tmp_path / "plain").object_file
    assert done.object_file.read_bytes() == expected.read_bytes()
    with done.logs[0].open("rb") as file:
        logged = [f for f in messages.Log(file) if f.results["decisions"]]
    assert len(logged) == 2
    for function, allocation in zip(logged, done.allocations(), strict=True):
        asked = [q for q in advisor.questions if q.function == function.name]
        assert allocation.score == pytest.approx(function.results["score"])
        assert [q.step for q in asked] == list(range(allocation.decisions))
        heard = {
            features.ACTION: [[q.heuristic] for q in asked],
            **{n: [q.lists[n] for q in asked] for n in asked[0].lists if n != "logits"},
        }
        assert heard.keys() == function.lists.keys()
        for name, values in heard.items():
            np.testing.assert_array_equal(np.concatenate(values), function.lists[name])


class UntilStep(Scripted):
    """Leaves a function to the heuristic after the last step of its script."""

    def __call__(self, question):
        answer = super().__call__(question)
        [(_, last)] = self.script
        return answer if question.step <= last else host.Answer(host.HEURISTIC)


@pytest.mark.parametrize("policy", [None, helpers.POLICY], ids=["heuristic", "model"])
@pytest.mark.parametrize("policy_in_trials", [False, True])
@pytest.mark.slow
def test_a_trial_scores_what_choosing_its_column_would(
    compiler, tmp_path, policy, policy_in_trials
):
    compiler = compiling.with_policy(compiler, policy) if policy else compiler

    def allocate(advisor):
        return compiling.build(compiler, tmp_path, advisor).allocations()[0]

    default = allocate(plain := Scripted())
    script = {
        (q.function, q.step): host.Answer(
            q.proposal, q.legal.nonzero()[0][-2:], policy_in_trials
        )
        for q in plain.questions[: default.decisions : 40]
    }
    tried = allocate(trying := Scripted(script))
    assert (tried.score, tried.decisions) == (default.score, default.decisions)
    assert list(tried.trials) == [
        (k[1], c) for k, a in script.items() for c in a.trials
    ]
    for choose in (min, max):
        step, column = choose(tried.trials, key=lambda k: tried.trials[k]["cost"])
        kind = Scripted if policy_in_trials else UntilStep
        forced = allocate(kind({(default.name, step): host.Answer(column)}))
        found = tried.trials[step, column]
        assert (forced.score, forced.cost) == (found["score"], found["cost"])
    assert len({found["score"] for found in tried.trials.values()}) > 1
    # Trials decide in their own process.
    assert len(trying.questions) == len(plain.questions)


@pytest.mark.parametrize(
    "answer", [host.Answer(31), host.Answer(33), host.Answer(-7), host.Answer(-1, [31])]
)
def test_the_plugin_lets_no_illegal_column_reach_llvm(compiler, tmp_path, answer):
    with pytest.raises(module.ModuleError, match=r"column -?\d+ is not legal"):
        compiling.build(compiler, tmp_path, Scripted({(b"mix_integers", 1): answer}))


def test_an_advisors_error_ends_the_compiler_and_leaves_nothing(compiler, tmp_path):
    def failing(question):
        raise errors.UserError("no")

    with pytest.raises(errors.UserError, match="no"):
        compiling.build(compiler, tmp_path, failing)
    assert [path.name for path in tmp_path.iterdir()] == ["logs"]


def test_a_compiler_whose_host_dies_says_so_and_ends(compiler, tmp_path):
    name = f"test-{uuid.uuid4()}"
    variables = {"COMPILER_OPT_HOST": name, "COMPILER_OPT_HOST_WANTS": "decisions"}
    command = [compiler.clang.path, f"-fpass-plugin={compiler.plugin}", "-O2", "-c"]
    with socket.create_server(f"\0{name}", family=socket.AF_UNIX) as listener:
        listener.settimeout(60)
        with subprocess.Popen(
            [*command, compiling.PRESSURE, "-o", tmp_path / "a.o"],
            env=os.environ | variables | {"TMPDIR": str(tmp_path)},
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            with listener.accept()[0] as ours:
                assert messages.Connection(ours).receive().name == b"mix_integers"
            assert "asks for trials has ended" in process.communicate(timeout=60)[1]
    assert process.returncode
    assert list(tmp_path.iterdir()) == []


def test_jobs_keep_their_words_whatever_they_hold(compiler):
    odd = '-DA="$x" \\ \n é'
    command = [compiler.clang.path, "-###", "-O2", "-c", odd, compiling.PRESSURE]
    [job] = jobs.parse(subprocess.run(command, capture_output=True, text=True).stderr)
    assert odd[2:] in job
    assert jobs.can_evict(job)
