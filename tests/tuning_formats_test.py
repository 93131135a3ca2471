"""What users stored with `tune` and `compare` still opens, and means the same."""

import json
import shutil

import pytest

from compiler_opt.formats import tuning_files
from tests import compiling, helpers, tuning

RUN = helpers.FIXTURES / "tuning_v1"
RUNS = RUN, helpers.FIXTURES / "tuning_v2"
COMPARISON = helpers.FIXTURES / "comparison_v1.json"


@pytest.fixture
def same_compiler(compiler):
    if compiler.clang.release != tuning_files.read(RUN).llvm_version:
        pytest.skip("plans hold only for the LLVM that they were found with")
    return compiler


@pytest.mark.parametrize("root", RUNS)
def test_plans_open_whole(root):
    stored, found = tuning.read(root, "tuning.json"), tuning_files.read(root)
    assert tuning_files.rows(found.plans) == stored["functions"] != []
    assert found.sources == stored.get("sources", {})
    assert [*map(list, found.places)] == stored.get("places", [])


@pytest.mark.parametrize("root", RUNS)
def test_plans_give_the_allocation_that_they_did(same_compiler, tmp_path, root):
    flags = f"--policy_path={root}", f"--data_path={compiling.ROUND_TRIP}"
    assert helpers.command("evaluate_policy", *flags, f"--output={tmp_path}/s") == 0
    scores, result = tuning.read(tmp_path, "s"), tuning.read(root)
    assert scores["planned_functions"] == result["planned_functions"]
    assert scores["cost_ratio"] == pytest.approx(result["predicted_cost_ratio"], 1e-4)


@pytest.mark.slow
def test_a_version_1_search_resumes(same_compiler, tmp_path, monkeypatch):
    root, before = shutil.copytree(RUN, tmp_path / "run"), tuning.read(RUN)
    settings = tuning.read(RUN, "search.json")["settings"]
    monkeypatch.setenv("SOURCE", str(compiling.ROUND_TRIP))
    monkeypatch.setenv("INPUT", str(helpers.ROOT / "LICENSE"))
    status = tuning.tune(
        same_compiler,
        root,
        f"--max_seconds={before['search_seconds'] + 2}",
        trials=None,
        build=settings["--build"],
        run=settings["--run"],
    )
    after = tuning.read(root)
    assert status == 0 and after["trials"] > before["trials"]
    assert after["predicted_cost_ratio"] <= before["predicted_cost_ratio"] + 1e-9


def test_version_1_results_have_a_report(tmp_path):
    page = tmp_path / "report.html"
    flags = f"--root_dir={RUN}", f"--scores={COMPARISON}", f"--output={page}"
    assert helpers.command("report", *flags) == 0
    text = page.read_text()
    for stored in (tuning.read(RUN), json.loads(COMPARISON.read_text())):
        assert stored["verdict"] in text
        assert f"{stored['instructions_ratio']:.4f}" in text
    assert text.count("Gain against trials") == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored.update(format_version=3), "version"),
        (lambda stored: stored.update(profile_sha256=""), "is not the profile"),
        (lambda stored: stored["functions"][0].pop("choices"), "choices"),
        (lambda stored: stored["functions"][0].update(weights=[[1, 99]]), "99"),
        (lambda stored: stored["functions"][0].update(weights=[[1, 0.3]]), "0.3"),
        (lambda stored: stored["functions"][0].update(fingerprint="x"), "fingerprint"),
    ],
)
def test_damaged_plans_are_one_error(tmp_path, capsys, change, message):
    root = shutil.copytree(RUN, tmp_path / "run")
    change(stored := tuning.read(root, "tuning.json"))
    (root / "tuning.json").write_text(json.dumps(stored))
    assert helpers.command("flags", f"--policy_path={root}") == 1
    printed = capsys.readouterr()
    assert printed.out == "" and str(root) in printed.err and message in printed.err
