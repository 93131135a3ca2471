import itertools
import re
import shlex
import shutil
import subprocess
import sys
import time

import pytest

from compiler_opt.measure import workspace
from compiler_opt.tune import search
from tests import compiling, helpers, tuning

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("valgrind")]

# Enough that the gain is well above the least that `tune` keeps, whatever it draws.
TRIALS = 2000
SAVING_OFTEN = """
from compiler_opt.cli import main
from compiler_opt.tune import search
search._CHECKPOINT_SECONDS = 0
main.run()
"""


@pytest.fixture(scope="module")
def tuned(compiler, tmp_path_factory):
    """A finished run, and the source that it is of."""
    folder = tmp_path_factory.mktemp("tuned")
    source = compiling.put(folder / "src" / "a.c", compiling.ROUND_TRIP.read_text())
    before = compiling.snapshot(source.parent)
    root = folder / "my rün"
    assert tuning.tune(compiler, root, trials=TRIALS, build=tuning.build(source)) == 0
    assert compiling.snapshot(source.parent) == before
    return root, source


def evaluate(root, source, folder):
    flags = f"--policy_path={root}", f"--data_path={source}", "--cflags=-w"
    assert helpers.command("evaluate_policy", *flags, f"--output={folder}/s.json") == 0
    return tuning.read(folder, "s.json")


def a_planned_function(root):
    """Which of the two hot ones gain depends on the compiler."""
    return min({"digest", "pack"} & set(tuning.read(root)["planned_functions"]))


def test_the_cost_falls_and_so_do_the_instructions(tuned, tmp_path):
    root, source = tuned
    result = tuning.read(root)
    assert result["trials"] == TRIALS
    assert result["predicted_cost_ratio"] < 1 and result["instructions_ratio"] < 1
    assert result["tuned_functions"] == len(result["planned_functions"]) > 0
    scores = evaluate(root, source, tmp_path)
    assert scores["profiled"] and scores["changed_functions"] == []
    assert result["predicted_cost_ratio"] - 1e-6 <= scores["cost_ratio"] < 1
    assert (root / "tuning.json").stat().st_size < 10_000


def test_flags_and_cc_give_the_build_that_was_measured(
    compiler, tuned, flags, run, tmp_path
):
    root, source = tuned
    ours, profile = flags(root), f"-fprofile-use={root / 'profile.profdata'}"
    assert profile in ours

    def code(*command):
        result = run(*command, "-O2", "-w", "-c", source, check=True)
        assert result.stderr == b""
        run("objcopy", "-O", "binary", "-j", ".text*", "a.o", "code", check=True)
        return (tmp_path / "code").read_bytes()

    clang = compiler.clang.path
    expected = code(clang, *ours)
    assert expected != code(clang, profile)
    assert expected == code(clang, *ours, "-g")
    launcher = sys.executable, "-m", "compiler_opt", "cc", f"--policy_path={root}"
    assert expected == code(*launcher, "--", clang)
    assert expected == code(clang, *ours, "-mllvm", "-verify-machineinstrs")
    run(clang, "a.o", "-lm", check=True)
    compiling.check_round_trip(tmp_path / "a.out")
    assert code(clang, *flags(root, "--skip_functions=*")) == code(clang, profile)

    status, found = tuning.compare(compiler, tmp_path, root, build=tuning.build(source))
    assert status == 0 and found["profiled"]
    # The shell's own count varies by a few, as with the digits of a process's id.
    measured = tuning.read(root)["policy_instructions"]
    assert found["policy_instructions"] == pytest.approx(measured, abs=100)


@pytest.mark.parametrize("link", [[], ["--link"]])
def test_a_policy_left_in_the_shell_is_taken_out_with_its_profile(tuned, flags, link):
    own = "'-DA=b c' {} -fprofile-use=my/profile.profdata"
    left = workspace.without_policy(own.format(shlex.join(flags(tuned[0], *link))))
    assert left.split() == own.format("-fuse-ld=lld" if link else "").split()


def test_a_changed_function_gets_the_heuristic_and_is_counted(
    compiler, tuned, flags, run, tmp_path, capsys
):
    root, source = tuned
    planned = tuning.read(root)["planned_functions"]
    name = a_planned_function(root)
    # A barrier changes its instructions, and not the control flow of its profile.
    barrier = r'\g<0> __asm__ volatile("");'
    text = re.sub(rf"(?m)^\w+ {name}\(.*\{{", barrier, source.read_text())
    edited = compiling.put(tmp_path / "a.c", f"\n{text}")
    scores = evaluate(root, edited, tmp_path)
    assert scores["changed_functions"] == [name]
    assert scores["planned_functions"] == sorted(set(planned) - {name})
    ratios = [f["cost_ratio"] for f in scores["functions"] if f["function"] == name]
    assert ratios == [1]
    assert f"1 changed since, and got the heuristic: {name}" in capsys.readouterr().out
    words = "-O2", "-c", edited, *flags(root), "-Rpass-missed=compiler-opt"
    said = run(compiler.clang.path, *words).stderr.decode()
    assert f"{name} has changed since" in said


def test_explain_and_report_show_it(tuned, tmp_path, capsys):
    root, source = tuned
    flags = f"--policy_path={root}", f"--data_path={source}"
    name = a_planned_function(root)
    assert helpers.command("explain", *flags, f"--key_filter={name}") == 0
    printed = capsys.readouterr().out
    assert "The profile has 1 call(s)" in printed and "+++ policy" in printed
    page = tmp_path / "report.html"
    assert helpers.command("report", f"--root_dir={root}", f"--output={page}") == 0
    assert tuning.read(root)["verdict"] in page.read_text()


def test_another_run_is_a_starting_point(compiler, tuned, tmp_path):
    root, source = tuned
    flags, build = (f"--policy_path={root}", "--noguided"), tuning.build(source)
    assert tuning.tune(compiler, tmp_path, *flags, trials=0, build=build) == 0
    result, earlier = tuning.read(tmp_path), tuning.read(root)
    assert result["trials"] == 0
    assert result["instructions_ratio"] <= earlier["instructions_ratio"] + 1e-3 < 1


def test_a_count_of_trials_gives_the_same_plans_at_any_pace(
    compiler, tuned, tmp_path, monkeypatch
):
    root, source = tuned
    real, delays = search.Climber.attempt, itertools.cycle([0] * 10 + [0.02])

    def uneven(self, plan, limit):
        time.sleep(next(delays))
        return real(self, plan, limit)

    monkeypatch.setattr(search.Climber, "attempt", uneven)
    build = tuning.build(source)
    assert tuning.tune(compiler, tmp_path, trials=TRIALS, build=build) == 0
    assert tuning.read(tmp_path)["history"] == tuning.read(root)["history"]
    assert tuning.read(tmp_path, "tuning.json") == tuning.read(root, "tuning.json")


def test_a_model_that_loses_is_no_starting_point(
    compiler, tuned, tmp_path, monkeypatch
):
    root, source = tuned
    real, ratios = search.Climber.attempt, []

    def watched(self, plan, limit):
        outcome = search.Tried.of(plan, self.function.attempt(plan))
        ratios.append(outcome.cost / self.default.cost if plan.choices else 1)
        return real(self, plan, limit)

    monkeypatch.setattr(search.Climber, "attempt", watched)
    flags = (
        f"--policy_path={helpers.EVICTING}",
        f"--profile={root / 'profile.profdata'}",
    )
    build = tuning.build(source)
    assert tuning.tune(compiler, tmp_path, *flags, trials=0, build=build) == 0
    assert max(ratios) > 1.001 and min(ratios) >= 1
    assert tuning.read(tmp_path)["predicted_cost_ratio"] == 1
    assert tuning.read(tmp_path, "search.json")["functions"] == []
    profiles = [folder / "profile.profdata" for folder in (root, tmp_path)]
    assert profiles[0].read_bytes() == profiles[1].read_bytes()


def test_names_that_leave_no_function_are_one_error(compiler, tmp_path, capsys):
    assert tuning.tune(compiler, tmp_path, "--only_functions=absent") == 1
    assert "leave no function that --run executes" in capsys.readouterr().err


@pytest.mark.parametrize("lto", ["-flto=thin", "-flto"])
def test_it_works_with_lto(compiler, tmp_path, lto):
    build = tuning.build(flags=f"{lto} -fno-inline")
    assert tuning.tune(compiler, tmp_path, build=build) == 0
    result = tuning.read(tmp_path)
    assert result["planned_functions"] and result["changed_functions"] == []
    assert result["instructions_ratio"] < 1


def test_it_resumes_after_a_kill_which_leaves_no_compiler(compiler, tmp_path, capsys):
    root, source = tmp_path / "run", compiling.put(tmp_path / "only-here.c", "")
    shutil.copy(compiling.ROUND_TRIP, source)
    build = tuning.build(source)
    words = tuning.arguments("tune", compiler, f"--root_dir={root}", build=build)
    command = [sys.executable, "-c", SAVING_OFTEN, *words]
    with subprocess.Popen(command, cwd=helpers.ROOT) as process:
        while process.poll() is None and not (
            (root / "search.json").exists()
            and tuning.read(root, "search.json")["trials"]
        ):
            time.sleep(0.1)
        assert len(compiling.processes_naming(source)) > 1
        process.kill()
    saved = tuning.read(root, "search.json")
    assert helpers.command("flags", f"--policy_path={root}") == 1
    assert "has not finished" in capsys.readouterr().err
    for _ in range(100):
        time.sleep(0.1 * bool(compiling.processes_naming(source)))
    assert compiling.processes_naming(source) == []

    assert tuning.tune(compiler, root, trials=saved["trials"] + 20, build=build) == 0
    assert "instrumented" not in capsys.readouterr().err
    result = tuning.read(root)
    assert result["trials"] == saved["trials"] + 20
    assert result["predicted_cost_ratio"] <= saved["history"][-1][1] + 1e-9

    assert tuning.tune(compiler, root, build=build, run="true") == 1
    assert "was tuned with another --run" in capsys.readouterr().err


def test_it_says_so_when_there_is_nothing_to_gain(compiler, flags, tmp_path, capsys):
    source = compiling.put(tmp_path / "a.c", "int main(void) { return 0; }")
    root = tmp_path / "run"
    assert tuning.tune(compiler, root, trials=10**6, build=tuning.build(source)) == 0
    assert "found no build that is measurably leaner" in capsys.readouterr().out
    assert tuning.read(root, "tuning.json")["functions"] == []
    assert f"-fprofile-use={root / 'profile.profdata'}" in flags(root)


def test_a_workload_that_writes_no_profile_is_one_error(compiler, tmp_path, capsys):
    assert tuning.tune(compiler, tmp_path / "run", run="echo nothing") == 1
    assert "error: --run wrote no profile" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_folder_with_other_files_is_left_alone(compiler, tmp_path, capsys):
    compiling.put(tmp_path / "profile.profdata", "mine")
    assert tuning.tune(compiler, tmp_path) == 1
    assert "no search to resume" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
