"""The plugin and its host, with a real clang."""

import dataclasses
import os
import socket
import subprocess

import numpy as np
import pytest

from compiler_opt.base import errors
from compiler_opt.driver import advisors
from compiler_opt.llvm import host, jobs, module, plugin_log
from compiler_opt.schema import features
from tests import compiling


class Scripted:
    """Gives the answers in `script`, by function and step; else the heuristic's."""

    def __init__(self, script=None):
        self.script = script or {}
        self.questions = []

    def prepare(self, greeting):
        return True

    def advise(self, question):
        self.questions.append(question)
        key = question.function, question.step
        return self.script.get(key, host.Answer(question.heuristic))


def test_the_host_hears_what_the_log_holds_and_changes_nothing(compiler, tmp_path):
    advisor = Scripted()
    done = compiling.build(compiler, tmp_path / "heard", advisor, logs=True)
    plain = dataclasses.replace(compiler, plugin=None)
    expected = compiling.build(plain, tmp_path / "plain", None).object_file
    assert done.object_file.read_bytes() == expected.read_bytes()
    with done.log.open("rb") as file:
        logged = list(plugin_log.Reader(file))
    assert len(logged) == 2
    for function, allocation in zip(logged, done.allocations, strict=True):
        asked = [q for q in advisor.questions if q.function == function.name]
        assert allocation.score == pytest.approx(function.score)
        assert [q.step for q in asked] == list(range(allocation.decisions))
        heard = {
            features.ACTION: [[q.heuristic] for q in asked],
            features.INSTRUCTION_COUNT: [q.counts for q in asked],
            **{n: [q.state[n] for q in asked] for n in asked[0].state.dtype.names},
            **{
                name: [q.instructions[name] for q in asked]
                for name in asked[0].instructions.dtype.names
            },
        }
        assert heard.keys() == function.lists.keys()
        for name, values in heard.items():
            np.testing.assert_array_equal(np.concatenate(values), function.lists[name])


@pytest.mark.parametrize("asks", [False, True])
def test_a_trial_scores_what_choosing_its_column_would(compiler, tmp_path, asks):
    plain = Scripted()
    default = compiling.build(compiler, tmp_path, plain).allocations[0]
    script = {
        (q.function, q.step): host.Answer(q.heuristic, q.legal.nonzero()[0][-2:], asks)
        for q in plain.questions[: default.decisions : 40]
    }
    trying = Scripted(script)
    tried = compiling.build(compiler, tmp_path, trying).allocations[0]
    assert (tried.score, tried.decisions) == (default.score, default.decisions)
    assert list(tried.trials) == [
        (k[1], c) for k, a in script.items() for c in a.trials
    ]
    for choose in (min, max):
        step, column = choose(tried.trials, key=tried.trials.get)
        forcing = Scripted({(default.name, step): host.Answer(column)})
        forced = compiling.build(compiler, tmp_path, forcing).allocations[0]
        assert forced.score == tried.trials[step, column]
    assert len(set(tried.trials.values())) > 1
    assert any(q.step is None for q in trying.questions) == asks


@pytest.mark.parametrize(
    "answer", [host.Answer(31), host.Answer(33), host.Answer(-7), host.Answer(-1, [31])]
)
def test_the_plugin_lets_no_illegal_column_reach_llvm(compiler, tmp_path, answer):
    with pytest.raises(module.ModuleError, match=r"column \d+ is not legal"):
        compiling.build(compiler, tmp_path, Scripted({(b"mix_integers", 1): answer}))


def test_an_advisors_error_ends_the_compiler_and_leaves_nothing(compiler, tmp_path):
    class Failing(advisors.Heuristic):
        def advise(self, question):
            raise errors.UserError("no")

    with pytest.raises(errors.UserError, match="no"):
        compiling.build(compiler, tmp_path, Failing())
    assert list(tmp_path.iterdir()) == []


def test_a_compiler_whose_host_dies_says_so_and_ends(compiler, tmp_path):
    ours, theirs = socket.socketpair()
    command = [compiler.clang.path, f"-fplugin={compiler.plugin}", "-O2", "-c"]
    with subprocess.Popen(
        [*command, compiling.PRESSURE, "-o", tmp_path / "a.o"],
        env=os.environ
        | {"COMPILER_OPT_HOST": str(theirs.fileno()), "TMPDIR": str(tmp_path)},
        pass_fds=[theirs.fileno()],
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        theirs.close()
        assert ours.recv(1) == b"H"
        ours.close()
        assert "runs the policy has ended" in process.communicate(timeout=60)[1]
    assert process.returncode
    assert list(tmp_path.iterdir()) == []


def test_jobs_keep_their_words_whatever_they_hold(compiler):
    odd = '-DA="$x" \\ \n é'
    command = [compiler.clang.path, "-###", "-O2", "-c", odd, compiling.PRESSURE]
    [job] = jobs.parse(subprocess.run(command, capture_output=True, text=True).stderr)
    assert odd[2:] in job
    assert jobs.can_evict(job)
