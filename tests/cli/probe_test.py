import dataclasses
import itertools
import json
import re

import numpy as np
import pytest

from compiler_opt import api
from compiler_opt.base import errors
from compiler_opt.data import split
from compiler_opt.formats import export_files, provenance
from compiler_opt.probe import probing, sides
from compiler_opt.schema import probe_tables
from compiler_opt.trace import index
from tests import helpers

ENCODER = f"--encoder={helpers.LABELLED_RUN}"
TRACE = f"--trace={helpers.RANGES}"


def of_project(folder, project, modules):
    """Returns a trace of some of the bundled files, at both levels."""
    kept = [
        example
        for example in helpers.read(helpers.ROOT / "traces" / f"{project}.tfrecord.gz")
        if "kind" in example.context.feature
        and re.match(modules, example.context.feature["module"].bytes_list.value[0])
    ]
    return helpers.write(folder / f"{project}.tfrecord", kept)


@pytest.mark.slow
def test_every_representation_on_every_task(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(probing, "_STEPS", dict.fromkeys(probing._STEPS, 6))
    monkeypatch.setattr(probing, "_FEW_LABELS", (100,))
    monkeypatch.setattr(probing, "_SAMPLES", 1)
    labelled = of_project(tmp_path, "lz4", rb"lz4frame|xxhash")
    scored = of_project(tmp_path, "lua", rb"l(table|gc|strlib|code|debug|do|api)\.c")
    output, page = tmp_path / "probe.json", tmp_path / "report.html"
    flags = f"--trace={labelled}", f"--eval_trace={scored}", f"--output={output}"
    assert helpers.command("probe", *flags) == 0
    stored, said = json.loads(output.read_text()), capsys.readouterr()
    tasks = stored["tasks"]
    assert list(tasks) == ["spilled", "type", "spill_cost", "matching"]
    assert "The task 'executed' is left out. It has 0 labels" in said.err
    for name in ("spilled", "type", "spill_cost"):
        assert tuple(tasks[name]) == probe_tables.REPRESENTATIONS
        assert all(list(sizes) == ["100", "all"] for sizes in tasks[name].values())
    assert list(tasks["matching"]) == [
        "encoder",
        "untrained",
        "histogram",
        "summary",
        "plain",
    ]
    for task in tasks.values():
        ours, plain = (task[way]["all"] for way in ("encoder", "histogram"))
        lead = ours["lead"]["histogram"]
        assert lead["score"] == pytest.approx(ours["score"] - plain["score"])
        assert lead["interval"][0] <= lead["score"] <= lead["interval"][1]
        assert f"{ours['score']:.3f} (" in said.out
    assert tasks["spilled"]["encoder"]["all"]["score"] > 0.75
    assert tasks["matching"]["encoder"]["all"]["score"] > 0.8
    assert stored["about"]["matching"]["trivial"] < 0.03
    assert helpers.command("report", f"--scores={output}", f"--output={page}") == 0
    assert "encoder - plain" in page.read_text()
    assert "encoder - summary" in page.read_text() and "<img" in page.read_text()


@pytest.mark.slow
def test_labels_of_your_own_for_two_encoders(tmp_path, capsys):
    rows = api.embed(helpers.RANGES, "pretrained").to_pylist()
    lines = ["module,function,range,fingerprint,long,coin"]
    coins = np.random.default_rng(0).integers(2, size=len(rows))
    lines += [
        f"{r['module']},{r['function']},{r['range']},{r['fingerprint']},"
        f"{len(r['opcodes']) > 2},{coin}"
        for r, coin in zip(rows, coins, strict=True)
    ]
    (labels := tmp_path / "labels.csv").write_text("\n".join(lines))
    flags = f"--labels={labels}", f"--output={tmp_path / 'a.json'}", TRACE, ENCODER
    flags += "--representation=encoder", "--representation=histogram"
    assert helpers.command("probe", *flags, "--encoder=pretrained") == 0
    said = capsys.readouterr()
    assert "has files on both sides" in said.err and "too few files for an" in said.out
    assert "does not say all that it was trained on" in said.err
    tasks = json.loads((tmp_path / "a.json").read_text())["tasks"]
    assert list(tasks["long"]) == [
        "encoder",
        "histogram",
        "plain",
        "encoder:pretrained",
    ]
    assert tasks["long"]["encoder:pretrained"]["all"]["score"] > 0.95
    # Nothing can learn this one, unless it has seen the labels that it is scored on.
    assert all(abs(way["all"]["score"] - 0.5) < 0.15 for way in tasks["coin"].values())


def projects(*names):
    return [
        dataclasses.replace(
            entry,
            project=name,
            place=(name, entry.place),
            name=name + entry.name,
            code=name + entry.code,
        )
        for name in names
        for entry in index.build([str(helpers.RANGES)])
        if entry.ranges
    ]


def scored(candidates, masks):
    return list(itertools.compress(candidates.entries, masks.scored))


def test_labels_in_one_project_of_several_fall_on_both_sides():
    entries = projects("labelled", "other", "third")
    places = {entry.place for entry in entries if entry.project == "labelled"}
    candidates = sides.Candidates(entries, [], provenance.NOTHING)
    chosen = scored(candidates, candidates.by_function(places))
    assert {entry.project for entry in chosen} == {"labelled"}
    assert 0 < len(chosen) < len(places)
    assert "projects" in candidates.by_project().description


def test_nothing_that_an_encoder_was_trained_on_is_scored():
    entries = projects("zstd", "lz4", "brotli", "stb", "lua")
    pretrained = export_files.named("pretrained-general").trained_on
    for both in ((entries, []), (projects("mine"), entries)):
        candidates = sides.Candidates(*both, pretrained)
        chosen = scored(candidates, candidates.by_project())
        assert {entry.project for entry in chosen} == {"stb", "lua"}
    mine = projects("mine")
    places = {entry.place for entry in mine}
    run = split.of_entries(mine, [], 0.1, places)
    learned = provenance.Provenance.of(run.training, run.training, [])
    candidates = sides.Candidates(mine, [], learned)
    assert scored(candidates, candidates.by_function(places)) == run.validation
    with pytest.raises(errors.UserError, match="trained on every function"):
        candidates.by_function({entry.place for entry in run.training})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([f"--trace={helpers.COMPACT}"], "no live ranges in .* --ranges"),
        ([TRACE, f"--eval_trace={helpers.RANGES}"], "so it is not held out"),
        (
            [TRACE, ENCODER, f"--labels={helpers.FIXTURES / 'labels.csv'}"],
            "was trained on the label 'accesses'",
        ),
        ([TRACE, "--encoder=nowhere"], "nowhere is not an exported encoder"),
        ([TRACE, "--encoder=pretrained-aarch64"], "is for aarch64"),
        ([TRACE, "--representation=mine"], "choose from encoder, fine_tuned"),
        ([TRACE, f"--output={helpers.RANGES}"], "ranges.tfrecord.gz"),
    ],
)
def test_a_mistake(capsys, flags, message):
    assert helpers.command("probe", *flags) != 0
    assert re.search(f"^error: .*{message}", capsys.readouterr().err, re.MULTILINE)


def test_too_much_code_is_refused(monkeypatch, capsys):
    monkeypatch.setattr(sides, "MOST_RANGES", 400)
    assert helpers.command("probe", TRACE) == 1
    assert "466 live ranges, and probe takes 400" in capsys.readouterr().err
