import os
import random
import subprocess

import pytest

from compiler_opt.clang import parking, plugin, toolchain
from compiler_opt.formats import tuning_files
from compiler_opt.measure import counting
from compiler_opt.tune import moves, search
from tests import compiling, helpers


@pytest.fixture
def lot(compiler, guided, run, tmp_path):
    """The hot functions of that program, whose build is checked to be clang's own."""
    run(*guided, "-o", "plain", check=True)
    words = (
        *plugin.flags(compiler.clang, compiler.plugin),
        "-mllvm",
        "-verify-machineinstrs",
    )
    with parking.serving() as lot:
        run(*guided, *words, env=os.environ | lot.environment, check=True)
        assert (tmp_path / "a.out").read_bytes() == (tmp_path / "plain").read_bytes()
        yield lot


@pytest.mark.slow
def test_a_copy_that_is_slow_to_start_outlives_its_compiler(compiler, run, tmp_path):
    source = compiling.put(
        tmp_path / "slow.c",
        "#include <pthread.h>\n#include <unistd.h>\n"
        "static void doze(void) { usleep(500000); }\n"
        "__attribute__((constructor)) void f(void) { pthread_atfork(0, 0, doze); }\n",
    )
    run(compiler.clang.path, "-shared", "-fPIC", source, "-o", "slow.so", check=True)
    tiny = compiling.put(tmp_path / "a.c", "int f(int a) { return 3 * a; }")
    with parking.serving(["f"]) as lot:
        variables = lot.environment | {"LD_PRELOAD": str(tmp_path / "slow.so")}
        compiling.build(compiler, tmp_path / "out", source=tiny, variables=variables)
        assert lot.functions[0].attempt(tuning_files.Plan())["results"]["cost"] > 0


@pytest.mark.slow
@pytest.mark.usefixtures("valgrind")
def test_the_cost_is_near_what_cachegrind_counts(compiler, lot, tmp_path):
    tool = "valgrind", "--tool=cachegrind", "--cache-sim=yes"
    with (helpers.ROOT / "LICENSE").open() as text:
        command = [*tool, "--cachegrind-out-file=counts", "./plain"]
        subprocess.run(command, stdin=text, cwd=tmp_path, check=True, timeout=60)
    counts = counting.read([tmp_path / "counts"])
    climbers = search.start(lot.functions, {}, acts_on=None, workers=2)
    search.calibrate(climbers, counts)
    scales = {climber.function.name: climber.scale for climber in climbers}
    # LLVM 22 unrolls the loop of digest eight times, and keeps its trip count.
    expected = 1, 1 / 8 if compiler.clang.version[0] >= 22 else 1
    assert (scales["pack"], scales["digest"]) == pytest.approx(expected, 0.1)
    for climber in climbers:
        if (name := climber.function.name) in ("pack", "digest"):
            found = climber.scale * climber.default.instructions
            assert found == pytest.approx(counts[name].instructions, 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["weights", "priorities", "choices"])
def test_any_plan_is_legal_and_gives_one_result(lot, kind, monkeypatch):
    """The trials run under the machine verifier, which would end them."""
    monkeypatch.setattr(moves, "SHARES", dict.fromkeys(moves.SHARES, 0) | {kind: 1})
    function = next(f for f in lot.functions if f.name == "pack")
    plan, draw, found = tuning_files.Plan(), random.Random(0), set()
    for _ in range(25):
        outcome = function.attempt(plan)
        assert outcome == function.attempt(plan) is not None
        sites = search.Tried.of(plan, outcome).sites
        plan = moves.applied(plan, moves.propose(plan, sites, [], draw))
        found.add(outcome["results"]["cost"])
    assert len(found) > 3


@pytest.mark.slow
def test_a_models_choices_become_a_plan_that_gives_its_allocation(guided, flags, run):
    empty, differ = tuning_files.Plan(), 0
    with parking.serving() as lot:
        words = *guided, *flags(helpers.POLICY)
        run(*words, env=os.environ | lot.environment, check=True)
        for function in lot.functions:
            followed = function.attempt(empty, policy=True)
            planned = function.attempt(
                empty.from_json(empty.to_json() | {"choices": followed["choices"]})
            )
            assert planned["results"]["cost"] == followed["results"]["cost"]
            default = function.attempt(empty)
            differ += default["results"]["cost"] != planned["results"]["cost"]
    assert differ


@pytest.mark.slow
def test_a_guided_search_tries_each_proposal_first(guided, flags, run):
    draw = random.Random(0)
    with parking.serving() as lot:
        run(*guided, *flags(), env=os.environ | lot.environment, check=True)
        climbers = search.start(lot.functions, {}, acts_on="ranges", workers=2)
        # Nothing is tried before the search, which counts every trial.
        assert climbers and not any(climber.gain for climber in climbers)
        for climber in climbers:
            assert len(climber.proposals) == 9
            tried = [climber.attempt(plan, 1e300) for plan in climber.proposals]
            for proposal in climber.proposals:
                base, edits = climber.current, climber.propose(draw)
                assert moves.applied(base.plan, edits) == proposal
                found = climber.attempt(proposal, climber.limit())
                climber.record(base, edits, found, 0)
            most = climber.default.instructions * (1 + 1e-9)
            costs = [one.cost for one in tried if one and one.instructions <= most]
            assert climber.best.cost == pytest.approx(
                min([climber.default.cost, *costs])
            )
    assert any(climber.gain > 0 for climber in climbers)


def test_a_whole_plan_leaves_nothing_of_the_one_before():
    old = tuning_files.Plan({0: 3, 1: 2}, {1: -5}, {(2, 0): 1}, callee_saved_cost=100)
    for new in (tuning_files.Plan(), tuning_files.Plan({1: 1}, {4: 0.25}, {}, 50)):
        assert moves.applied(old, moves.replacing(old, new)) == new


@pytest.mark.slow
def test_address_sanitizer_finds_nothing_in_a_trial(compiler, guided, run, tmp_path):
    clang = compiling.sanitizing(compiler.clang, "address", tmp_path)
    watched = toolchain.inspect(str(clang))
    built = plugin.for_clang(watched)
    assert b"__asan_init" in built.read_bytes()
    plan = tuning_files.Plan({0: 3}, {1: -5}, {(2, 0): 1}, callee_saved_cost=100)
    with parking.serving() as lot:
        words = *guided[1:], *plugin.flags(watched, built)
        run(clang, *words, env=os.environ | lot.environment, check=True)
        # A finding ends the trial, which then has no outcome.
        outcomes = [f.attempt(plan) for f in lot.functions]
    assert outcomes and all(outcomes)


_COLD_CALLS = """
__attribute__((noinline)) void note(int *p) { *(volatile int *)p = 1; }
__attribute__((noinline)) int mix(int a, int b, int c, int d) {
  int seen;
  if (a % 1000 == 0)
    note(&seen);
  c += a * b;
  if (a % 1024 == 1)
    note(&seen);
  return a * b + c * d;
}
int main(int count, char **_) {
  int sum = 0;
  for (int i = 0; i < 100000; ++i)
    sum += mix(i, count, sum & 255, i + count);
  return sum == 1;
}
"""


@pytest.mark.slow
def test_a_price_on_callee_saved_registers_moves_saves_off_the_hot_path(
    compiler, run, tmp_path
):
    source = compiling.put(tmp_path / "a.c", _COLD_CALLS)
    command = compiler.clang.path, "-O2", source
    run(*command, "-fprofile-generate", check=True)
    run("./a.out", check=True)
    merger = compiler.clang.tool("llvm-profdata")
    run(merger, "merge", *tmp_path.glob("*.profraw"), "-o", "p", check=True)
    words = *plugin.flags(compiler.clang, compiler.plugin), "-fprofile-use=p"
    with parking.serving() as lot:
        run(*command, *words, env=os.environ | lot.environment, check=True)
        function = next(f for f in lot.functions if f.name == "mix")
        default, priced = (
            function.attempt(tuning_files.Plan(callee_saved_cost=cost))
            for cost in (0, 100)
        )
    assert priced["sites"][-1]["frequency"] < default["sites"][-1]["frequency"]
    assert priced["results"]["instructions"] < default["results"]["instructions"] - 1
