import re

import numpy as np

from tests import helpers


def test_the_summary(tmp_path, examples, capsys):
    decisions = helpers.count_decisions(examples)
    with_nan = sum(
        np.isnan(helpers.get(e, "use_def_density")).any(axis=1).sum() for e in examples
    )
    path = helpers.write(tmp_path / "trace", [*examples, b""], "ZLIB")
    assert (
        helpers.command("inspect_trace", "--trace", path, "--trace", helpers.DENSE) == 0
    )
    output = capsys.readouterr().out
    for line in (
        rf"{len(examples)} +{decisions} +compact +ZLIB .*trace",
        rf"{len(examples)} +{decisions} +dense +GZIP .*dense.tfrecord.gz",
        r"use_def_is_implicit +instruction +0 +0 +100% +constant",
        rf" {2 * with_nan} decisions have NaN in use_def_density",
        r" 1 records have no decisions",
        r"LLVM 22.1.8 for x86_64",
    ):
        assert re.search(line, output), line


def test_one_decision_with_opcode_names(examples, capsys):
    number = helpers.count_decisions(examples[:1])
    assert (
        helpers.command(
            "inspect_trace", "--trace", helpers.COMPACT, "--decision", number
        )
        == 0
    )
    output = capsys.readouterr().out
    names = helpers.opcode_names(examples[1])
    expected = [names[n] for n in helpers.get(examples[1], "use_def_opcode")[0]]
    assert re.findall(r"^    (\S+)", output, re.M) == expected
    [action] = helpers.get(examples[1], "index_to_evict")[0]
    assert re.findall(r"Column (\d+).*\(chosen\)", output) == [str(action)]


def test_only_a_flag_is_listed_without_its_value(capsys):
    trace = helpers.FIXTURES / "trace_v1" / "collected.tfrecord.gz"
    assert helpers.command("inspect_trace", "--trace", trace, "--decision=0") == 0
    words = capsys.readouterr().out.split()
    assert {"is_use", "operand_index=1"} <= set(words)
    assert "operand_index" not in words


def test_a_decision_past_the_end(capsys):
    assert (
        helpers.command("inspect_trace", "--trace", helpers.COMPACT, "--decision=9999")
        == 1
    )
    assert "there is no decision 9999" in capsys.readouterr().err


def test_outcomes_are_counted_and_listed_and_are_no_oddity(capsys):
    examples = helpers.read(helpers.TRIALS)
    outcomes = np.concatenate([helpers.get(e, "outcome") for e in examples])
    [tried] = np.isfinite(outcomes).any(axis=1).nonzero()
    trace = f"--trace={helpers.TRIALS}"
    assert helpers.command("inspect_trace", trace) == 0
    printed = capsys.readouterr().out
    assert f"; {tried.size} have outcomes" in printed
    assert "NaN in outcome" not in printed
    decision = np.nanargmax(np.abs(outcomes)) // 33
    assert helpers.command("inspect_trace", trace, f"--decision={decision}") == 0
    largest = outcomes.flat[np.nanargmax(np.abs(outcomes))]
    assert f", tried: cost {largest:+.2%}" in capsys.readouterr().out
