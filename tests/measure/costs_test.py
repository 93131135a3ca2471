import pytest

from compiler_opt.measure import costs, scorecard


def pair(module, default, policy, **further):
    def results(cost):
        return (
            dict.fromkeys(("cost", "score", "decisions", *costs.PARTS), cost) | further
        )

    return costs.row("p", module, "f", results(default), results(policy))


def test_one_hot_loser_outweighs_many_cold_winners():
    def summary(hot, cold):
        winners = [pair(f"{n}.c", 10, 9, **cold) for n in range(9)]
        return costs.summary([pair("hot.c", 10, 12, **hot), *winners])

    unweighted = summary({}, {})
    assert (unweighted["cost_ratio"], unweighted["profiled"]) == (0.93, False)
    weighted = summary({"entry_count": 991}, {"entry_count": 1})
    assert weighted["cost_ratio"] == pytest.approx(1.1973) and weighted["profiled"]
    # What the profile does not know was never called.
    assert summary({"entry_count": 5}, {})["cost_ratio"] == 1.2


def test_a_source_that_is_compiled_twice_is_one_sample():
    costs_after = 8, 9, 10, 11, 13

    def intervals(*suffixes):
        rows = [pair(f"{n}.c{s}", 10, n) for n in costs_after for s in suffixes]
        return (
            costs.summary(rows)["cost_ratio_interval"]
            + scorecard.scores(rows)["score_ratio_interval"]
        )

    assert intervals("", "#2") == pytest.approx(intervals(""))
    assert intervals("", ".copy") != pytest.approx(intervals(""))


def test_a_function_is_unchanged_if_any_of_its_copies_is():
    functions = [
        ("a", {"planned": 0}),
        ("a", {"planned": 1}),
        ("b", {"planned": 0}),
        ("c", {}),
    ]
    assert costs.plans_applied(functions) == {
        "planned_functions": ["a"],
        "changed_functions": ["b"],
    }
