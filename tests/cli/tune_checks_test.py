"""`tune` after an edit, and on programs that mislead a profile or valgrind."""

import re
import shutil

import pytest

from compiler_opt.formats import tuning_files
from compiler_opt.tune import tuning as tuning_lib
from tests import helpers, tuning

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("valgrind")]


def plans(root):
    return {
        row["function"]: row for row in tuning.read(root, "tuning.json")["functions"]
    }


def test_the_same_command_refreshes_a_result_and_never_spoils_it(
    compiler, tmp_path, monkeypatch, capsys
):
    def write(salt):
        body = f'{tuning.PRINT_HOT} printf("%lu", edited(count, 20000L * count));'
        return tuning.program(
            tmp_path, body, f"CROWDED(hot, 1) CROWDED(edited, {salt})"
        )

    root = tmp_path / "run"
    assert tuning.tune(compiler, root, **write(2)) == 0
    first = plans(root)
    assert first.keys() == {"hot", "edited"}
    committed = [
        (p, p.read_bytes()) for p in (root / "tuning.json", root / "profile.profdata")
    ]

    with monkeypatch.context() as patch:
        patch.setattr(tuning_lib._Tuner, "confirm", lambda *_: signal_interrupt())
        assert tuning.tune(compiler, root, **write("a * b")) == 130
    assert all(path.read_bytes() == content for path, content in committed)

    assert tuning.tune(compiler, root, **write("a * b")) == 0
    said, second = capsys.readouterr(), plans(root)
    assert "1 kept, 1 searched again for changed functions, and 0 dropped" in said.out
    assert second["hot"] == first["hot"] and tuning.read(root)["trials"] == 150
    assert second["edited"]["fingerprint"] != first["edited"]["fingerprint"]

    assert tuning.tune(compiler, root, trials=0, **write(2)) == 0
    assert plans(root) == first

    # A new checkout has only the two files that are committed.
    (root / "search.json").unlink()
    assert tuning.tune(compiler, root, trials=0, **write(2)) == 0
    assert plans(root) == first and "2 kept" in capsys.readouterr().out


def signal_interrupt():
    raise KeyboardInterrupt


def test_a_result_is_whole_between_its_two_renames(tmp_path):
    root = shutil.copytree(helpers.FIXTURES / "tuning_v1", tmp_path / "run")
    (root / "profile.profdata").rename(root / "next.profdata")
    (root / "profile.profdata").write_text("the earlier one")
    assert tuning_files.read(root).profile.name == "next.profdata"


def test_the_verdict_counts_namesakes_as_one_function():
    metrics = {"same_output": False, "uncounted": ""}
    done, plan = tuning_files.SearchState(trials=7), tuning_files.Plan()
    found = {("f", "1"): plan, ("g", "1"): plan}
    said = tuning_lib._sentence(found, done, metrics)
    assert said.startswith("Tuned 2 function(s) in 7 trials.")
    said = tuning_lib._sentence(found | {("f", "2"): plan}, done, metrics)
    assert said.startswith("Tuned 2 function(s), with 3 plans, in 7 trials.")


def test_a_worker_that_writes_no_profile_is_named(compiler, tmp_path, capsys):
    body = f"if (!fork()) {{ {tuning.PRINT_HOT} fflush(0); _exit(0); }} wait(0);"
    assert (
        tuning.tune(compiler, tmp_path / "run", **tuning.program(tmp_path, body)) == 0
    )
    said = capsys.readouterr().err
    assert re.search(r"warning: the profile lacks the work of hot.*_exit\(\)", said)
    assert re.search(
        r"warning: this build executes \S+ more .* without the profile", said
    )


def test_code_that_valgrind_hides_keeps_its_plan_as_a_prediction(
    compiler, tmp_path, capsys
):
    body = (
        'char *own = getenv("LD_PRELOAD");'
        'printf("%lu", (own && strstr(own, "vgpre") ? fallback : wide)(count, 20000));'
    )
    commands = tuning.program(tmp_path, body, "CROWDED(wide, 1) CROWDED(fallback, 1)")
    assert tuning.tune(compiler, tmp_path / "run", **commands) == 0
    said = capsys.readouterr()
    assert "under valgrind the program runs fallback in place of wide" in said.err
    result = tuning.read(tmp_path / "run")
    assert result["instructions_ratio"] is None and result["plain_time_ratio"] > 0
    assert plans(tmp_path / "run").keys() == {"wide"}
    assert f"Verdict. {result['verdict']}" in said.out


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('if (getenv("LD_PRELOAD")) abort(); puts("fine");', "prints something else"),
        ("if (!fork()) { setsid(); close(1); sleep(1); }", "left no counts"),
    ],
)
def test_a_failure_under_valgrind_shows_through_a_pipeline(
    compiler, tmp_path, body, cause
):
    commands = tuning.program(tmp_path, body) | {"run": "./program 2>&- | cksum"}
    status, found = tuning.compare(compiler, tmp_path, "random", **commands)
    assert (status, found["instructions_ratio"]) == (0, None)
    assert cause in found["uncounted"]


def test_threads_are_counted_exactly_whatever_valgrind_is_told(
    compiler, tmp_path, monkeypatch, run
):
    monkeypatch.setenv("VALGRIND_OPTS", "--no-such-option")
    work = (
        "void *work(void *p) { for (long i = 0; i < 200000; i++) seldom(i); return p; }"
    )
    body = (
        "pthread_t all[4];"
        "for (int i = 0; i < 4; i++) pthread_create(all + i, 0, work, 0);"
        "for (int i = 0; i < 4; i++) pthread_join(all[i], 0);"
    )
    root = tmp_path / "run"
    assert (
        tuning.tune(compiler, root, trials=0, **tuning.program(tmp_path, body, work))
        == 0
    )
    assert tuning.read(root)["uncounted"] is None
    words = "show", "--function=seldom", "--counts", root / "profile.profdata"
    assert b"[800000]" in run(compiler.clang.tool("llvm-profdata"), *words).stdout


def test_the_time_of_a_build_is_fixed_or_named_before_the_search(
    compiler, tmp_path, capsys
):
    commands = tuning.program(tmp_path, f"puts(__TIME__); {tuning.PRINT_HOT}")
    assert tuning.tune(compiler, tmp_path / "fixed", trials=0, **commands) == 0
    assert "prints something else" not in capsys.readouterr().err
    commands = tuning.program(tmp_path, f'printf("%ld", NOW); {tuning.PRINT_HOT}')
    commands["build"] += " -DNOW=$(date +%s)"
    assert tuning.tune(compiler, tmp_path / "run", **commands) == 1
    said = capsys.readouterr().err
    assert re.search("error: .* when it was built", said) and "Searching" not in said
