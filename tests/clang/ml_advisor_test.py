"""Only what needs the state features needs LLVM's ML advisor."""

import os

import pytest

from compiler_opt.base import errors
from compiler_opt.clang import parking
from compiler_opt.formats import tuning_files
from tests import compiling, helpers

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def library(compiler, tmp_path_factory):
    path = tmp_path_factory.mktemp("advisor") / "advisor.so"
    source = helpers.ROOT / "tests" / "programs" / "other_advisor.cpp"
    flags = *compiler.clang.plugin_flags(), "-w", "-shared", "-fPIC"
    compiling.run(compiler, "--driver-mode=g++", *flags, source, "-o", path)
    return path


@pytest.fixture(params=["none", "replaces"])
def other(request, library):
    """The variables that give a compiler another ML advisor."""
    preloaded = f"{os.environ.get('LD_PRELOAD', '')} {library}".strip()
    return {"LD_PRELOAD": preloaded, "ADVISOR": request.param}


def test_ranges_and_a_range_policy_need_none(compiler, other, tmp_path):
    def results(way, log, variables):
        done = compiling.build(way, tmp_path, log=log, variables=variables)
        lists = [{n: v.tobytes() for n, v in f.lists.items()} for f in done.functions()]
        return done.object_file.read_bytes(), lists

    policy = compiling.with_policy(compiler, "pretrained")
    ways = (compiler, "ranges"), (policy, None), (policy, "results")
    expected = [results(*way, {}) for way in ways]
    assert expected[0][0] != expected[1][0]
    assert [results(*way, other) for way in ways] == expected


def test_nor_do_the_trials_of_tune(compiler, other, tmp_path):
    def trial(variables):
        with parking.serving({"mix_integers"}) as lot:
            compiling.build(compiler, tmp_path, variables=lot.environment | variables)
            return lot.functions[0].attempt(tuning_files.Plan({0: 3}), cost_limit=1e9)

    outcome = trial(other)
    assert outcome["results"]["cost"] == trial({})["results"]["cost"]
    # So the search makes no move that overrules an eviction.
    assert {turns for site in outcome["sites"] for _, turns in site["owners"]} == {0}


@pytest.mark.parametrize("policy", [None, "random"])
def test_what_needs_the_state_gets_one_message(compiler, other, tmp_path, policy):
    way = compiling.with_policy(compiler, policy) if policy else compiler
    cause = "has no ML advisor" if other["ADVISOR"] == "none" else "replaces the plugin"
    with pytest.raises(errors.UserError, match=f"^this LLVM .*{cause}.*Use clang 22"):
        compiling.build(
            way, tmp_path, log=None if policy else "decisions", variables=other
        )
