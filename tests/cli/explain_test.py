import re

import pytest

from tests import compiling, helpers


def explain(policy, source, *flags):
    return helpers.command(
        "explain", f"--policy_path={policy}", f"--data_path={source}", *flags
    )


def test_it_shows_the_cost_the_decisions_and_the_assembly(compiler, capsys):
    assert explain(helpers.POLICY, compiling.ROUND_TRIP, "--max_functions=1") == 0
    printed = capsys.readouterr().out
    parts = dict(
        re.findall(r"^ *(cost|instructions|loads|stores) +\S+ +(\S+)", printed, re.M)
    )
    cost, instructions, loads, stores = (
        float(v.replace(",", "")) for v in parts.values()
    )
    assert cost == pytest.approx(instructions + (loads + stores) / 2, abs=0.02)
    assert "There is no profile" in printed and "more function(s) match" in printed

    decision = next(p for p in printed.split("\n\n") if p.startswith("Decision"))
    chances = dict(re.findall(r"([\d.]+)%  .*?(<- \w+)?$", decision, re.M))
    assert sum(map(float, re.findall(r"([\d.]+)%  ", decision))) == pytest.approx(
        100, abs=1
    )
    assert (
        chances[max(chances, key=float)] == "<- policy" and "<- heuristic" in decision
    )
    assert re.search(r"take [A-Z0-9]+, evicting %\d+ \(round_trip.c:\d+\)", decision)
    assert re.search(r"^-\s+\w+.*%", printed, re.M) and "+++ policy" in printed


def test_it_shows_what_a_range_policy_scales(compiler, capsys):
    assert explain("pretrained", compiling.PRESSURE, "--max_functions=1") == 0
    printed = capsys.readouterr().out
    assert (
        "The policy scales these live ranges:" in printed and "more, by less" in printed
    )
    assert re.search(
        r"%\d+ \(pressure.c:\d+\): .*priority (times|over) [\d.]+\n", printed
    )


@pytest.mark.slow
def test_a_function_is_kept_away_from_a_policy_by_its_cxx_name(
    compiler, tmp_path, capsys
):
    text = compiling.PRESSURE.read_text().replace("restrict", "")
    source = compiling.put(tmp_path / "a.cpp", f"namespace deep {{\n{text}\n}}")

    def is_same(*flags):
        assert explain("random", source, "--key_filter=deep::mix_int", *flags) == 0
        printed = capsys.readouterr().out
        assert printed.startswith("== deep::mix_integers(")
        return "The assembly is the same." in printed

    assert not is_same() and not is_same("--only_functions=_ZN4deep*")
    assert is_same("--skip_functions=deep::mix_integers")
    assert is_same(
        "--only_functions=deep::mix_doubles", "--only_functions=mix_integers"
    )


def test_no_match_is_one_error(compiler, capsys):
    assert explain("random", compiling.PRESSURE, "--key_filter=absent") == 1
    assert (
        "--key_filter=absent matches no optimised function" in capsys.readouterr().err
    )


def test_a_function_without_live_ranges_has_nothing_to_explain(
    compiler, tmp_path, capsys
):
    source = compiling.put(tmp_path / "a.c", "void nothing(void) {}")
    assert explain("pretrained", source) == 0
    printed = capsys.readouterr().out
    assert "All 0 eviction decision(s)" in printed and "assembly is the same" in printed
