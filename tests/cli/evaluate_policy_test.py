import json

import numpy as np
import pytest

from compiler_opt.measure import costs, ratios
from tests import compiling, helpers


def scores(examples):
    return {
        compiling.text(e, "function"): e.context.feature["score"].float_list.value[0]
        for e in examples
    }


@pytest.mark.slow
def test_the_figures_are_those_of_traces_with_and_without_the_policy(
    compiler, collect, tmp_path, capsys
):
    compiling.put(tmp_path / "one" / "a.c")
    compiling.put(tmp_path / "one" / "easy.c", "int f(int x) { return x; }")
    compiling.put(tmp_path / "one" / "broken.c", "int f(")
    compiling.put(tmp_path / "two" / "b.c", compiling.ROUND_TRIP.read_text())
    policy = f"--policy_path={helpers.POLICY_RUN}"
    status = helpers.command(
        "evaluate_policy",
        policy,
        f"--output={tmp_path / 'out.json'}",
        *(f"--data_path={tmp_path / name}" for name in ("one", "two")),
    )
    assert status == 0
    printed = capsys.readouterr().out
    figures = json.loads((tmp_path / "out.json").read_text())

    for side, flags in (("default", []), ("policy", [policy])):
        trace = collect(tmp_path, *flags)
        found = {f["function"]: f[f"{side}_score"] for f in figures["functions"]}
        assert found == pytest.approx(scores(trace))
        assert figures[f"{side}_decisions"] == helpers.count_decisions(trace)
        assert ("policy" in trace[0].context.feature) == bool(flags)
        assert figures[f"{side}_code_size"] > 1000
    each = np.array(
        [f["policy_score"] / f["default_score"] for f in figures["functions"]]
    )
    geomean = each.prod() ** (1 / each.size)
    assert figures["score_ratio_geomean"] == pytest.approx(geomean) != 1
    low, high = figures["score_ratio_interval"]
    own = sorted(p["score_ratio_geomean"] for p in figures["projects"].values())
    assert [low, high] == pytest.approx(own)
    assert (figures["wins"], figures["losses"]) == ((each < 1).sum(), (each > 1).sum())
    assert [m["module"] for m in figures["failed_modules"]] == ["broken.c"]
    assert f"{geomean:.4f}" in printed and "1 of 4 module(s) failed" in printed


def test_it_leads_with_the_cost_and_lists_the_losers(
    compiler, collect, tmp_path, capsys
):
    flags = "--policy_path=random", f"--output={tmp_path / 'out.json'}"
    source = compiling.put(tmp_path / "a.c", compiling.ROUND_TRIP.read_text())
    assert helpers.command("evaluate_policy", *flags, f"--data_path={source}") == 0
    printed = capsys.readouterr().out
    figures = json.loads((tmp_path / "out.json").read_text())
    rows = figures["functions"]
    assert figures["cost_ratio"] == pytest.approx(
        1 + sum(f["cost_change"] for f in rows)
    )
    assert printed.splitlines()[2].split()[1] == f"{figures['cost_ratio']:.4f}"
    assert not figures["profiled"] and "There is no profile" in printed
    worst = max(rows, key=lambda row: row["cost_change"])["function"]
    assert printed.split("of the total\n")[1].startswith(f"{worst}, in a.c")

    for example, row in zip(collect(source), rows, strict=True):
        held = {n: f.float_list.value for n, f in example.context.feature.items()}
        for name in ("cost", *costs.PARTS):
            assert held[name] == [pytest.approx(row[f"default_{name}"])]
        assert held["spills"][0] <= held["stores"][0] and "entry_count" not in held


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--cflags=-O0", "made an eviction decision"),
        ("--key_filter=nothing", "--key_filter"),
        ("--cflags=--target=aarch64-linux-gnu", "is a policy for x86_64"),
        ("--output=compile_commands.json", "named like an input"),
    ],
)
def test_nothing_to_compare_is_one_error(compiler, capsys, flag, message):
    flags = f"--policy_path={helpers.POLICY}", f"--data_path={compiling.PRESSURE}"
    assert helpers.command("evaluate_policy", *flags, flag) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_the_interval_draws_whole_modules():
    noise = np.exp(np.random.default_rng(0).normal(0, 0.1, 400))
    low, high = ratios.interval([[ratio] for ratio in noise])
    assert np.log(high / low) == pytest.approx(2 * 1.96 * 0.1 / 20, rel=0.1)
    copies = ratios.interval([[ratio] * 9 for ratio in noise])
    assert copies == pytest.approx((low, high))


def test_a_score_of_zero_has_a_finite_ratio():
    assert ratios.ratio(0, 0) == 1
    assert ratios.ratio(0.2, 0) == 1 / ratios.ratio(0, 0.2) == 2


def test_a_function_that_only_one_build_decides_for_is_kept(compiler, tmp_path):
    built = compiling.build(compiler, tmp_path)
    assert b"easy" not in [one.name for one in built.allocations()]
    assert built.allocations(also=[b"easy"])[-1].name == b"easy"
