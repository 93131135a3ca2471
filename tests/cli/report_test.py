import base64
import html.parser
import json
import shutil
import xml.etree.ElementTree

import numpy as np
import pytest

from compiler_opt import api
from compiler_opt.measure import costs, scorecard
from compiler_opt.report import opcode_map, reading
from compiler_opt.runs import events
from tests import helpers

HOSTILE = '<script>"&$x^$\udcff'


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.words = set(), [], []
        self.feed(path.read_text())
        self.text = " ".join(" ".join(self.words).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.words.append(data)


def scores(path, names):
    def results(score):
        return {"score": score, "cost": score, "decisions": 3}

    rows = [
        costs.row(HOSTILE, "a.cc", name, results(1), results(i + 0.5))
        for i, name in enumerate(names)
    ]
    stored = {"format_version": 1, **scorecard.scores(rows), "functions": rows}
    path.write_text(json.dumps(stored))
    return path


def test_the_pretrained_run_has_a_report(tmp_path):
    output = tmp_path / "report.html"
    assert helpers.command("report", "--root_dir=pretrained", f"--output={output}") == 0
    text = Page(output).text
    assert "Opcode embeddings" in text and "MOV64rm" in text


def test_runs_side_by_side_in_one_file_without_tensorflow(trained, tmp_path):
    policy = shutil.copytree(helpers.POLICY_RUN, tmp_path / HOSTILE)
    names = ["<b>plain", "_Z1fISt4pairIiiEEvRT_"]
    result = helpers.python(
        "-c",
        "import sys; sys.modules['tensorflow'] = None\n"
        "from compiler_opt.cli import main; main.run()",
        "report",
        f"--output={tmp_path / 'r.html'}",
        *(f"--root_dir={r}" for r in (trained[0], helpers.FIXTURES / "run_v1", policy)),
        f"--scores={scores(tmp_path / 's.json', names)}",
    )
    assert (result.returncode, result.stderr) == (0, "")
    page = Page(tmp_path / "r.html")
    assert "script" not in page.tags and HOSTILE[:-1] in page.text
    assert "The best 0.500 <b>plain" in page.text
    if shutil.which("c++filt"):
        assert "The worst 1.500 void f<std::pair<int, int> >(" in page.text
    # Losses, two maps, rounds, and two distributions.
    assert len(page.links) == 6
    for link in page.links:
        assert link.startswith("data:image/svg+xml;base64,")
        xml.etree.ElementTree.fromstring(base64.b64decode(link.partition(",")[2]))

    best = min(
        (m["eval"] for m in helpers.metrics(trained[0])), key=lambda e: e["loss"]
    )
    shown = f"{best['mlm_accuracy']:.1%} majority {best['mlm_majority_accuracy']:.1%}"
    assert f"masked opcodes {shown}" in page.text
    assert (
        page.text.count("LLVM's choice") == page.text.count("kept no validation") == 1
    )


def test_findings_are_of_a_real_decision_and_the_real_mistakes(trained):
    root = trained[0]
    findings = json.loads((root / "findings.json").read_text())
    [line] = [m for m in helpers.metrics(root) if m["step"] == findings["step"]]
    wrong = round((1 - line["eval"]["mlm_accuracy"]) * findings["masked"])
    counts = [count for *_, count in findings["confusions"]]
    assert counts == sorted(counts, reverse=True) and 0 < sum(counts) <= wrong
    assert all(true != guessed for true, guessed, _ in findings["confusions"])

    columns = findings["decision"]["columns"]
    assert sum(column["probability"] for column in columns) == pytest.approx(1)
    known = api.load_encoder(root).opcode_numbers
    names = {number: name for name, number in known.items()}
    real = [
        (
            action,
            {
                column: [names.get(n, "[unknown]") for n in opcodes[column] if n]
                for column in np.flatnonzero(legal)
            },
        )
        for f in api.read_trace(helpers.COMPACT)
        for action, legal, opcodes in zip(
            f.actions, f.legal, f.padded(64)["use_def_opcode"], strict=True
        )
    ]
    drawn = {column["column"]: column["instructions"] for column in columns}
    assert (findings["decision"]["action"], drawn) in real


@pytest.mark.slow
def test_a_trace_gives_an_older_run_its_findings(tmp_path):
    flags = f"--root_dir={helpers.FIXTURES / 'run_v1'}", f"--trace={helpers.COMPACT}"
    assert helpers.command("report", *flags, f"--output={tmp_path / 'r.html'}") == 0
    text = Page(tmp_path / "r.html").text
    assert "lookup 35.9%" in text and "LLVM's choice" in text


def test_curves_drop_the_steps_that_a_resume_takes_again(tmp_path):
    for steps, value in (((1, 2, 3, 4), 1.0), ((3,), 2.0)):
        writer = events.Writer(tmp_path)
        for step in steps:
            writer.add(step, {"loss": value}, {"text": "x"})
        writer.flush()
    assert reading.curves(tmp_path) == {"loss": {1: 1.0, 2: 1.0, 3: 2.0}}


def test_neighbours_and_kinds():
    names = ["ADD32rr", "SUB32rr", "VADDPSYrm", "PADDDrr", "ADDSDrr", "PUSH64r"]
    vectors = np.repeat(np.eye(3), 2, axis=0) + np.arange(6)[:, None] / 100
    nearest = [row[0] for row in opcode_map.of(names, vectors).neighbours]
    assert nearest == [names[i ^ 1] for i in range(6)]
    assert [opcode_map.kind(name).split()[0] for name in names] == [
        "integer",
        "integer",
        "vector",
        "vector",
        "scalar",
        "other",
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("policy_run.json", None, "holds no run"),
        ("metrics.jsonl", "", "nothing to report yet"),
        ("metrics.jsonl", "[1]", "metrics.jsonl is damaged"),
        ("scores.json", '{"format_version": 2}', "Upgrade"),
        ("scores.json", '{"format_version": 1, "round": 0, "functions": 1}', "damaged"),
    ],
)
def test_bad_input_is_one_message(tmp_path, capsys, name, content, message):
    root = shutil.copytree(helpers.POLICY_RUN, tmp_path / "run")
    (root / name).unlink() if content is None else (root / name).write_text(content)
    output = tmp_path / "r.html"
    assert helpers.command("report", f"--root_dir={root}", f"--output={output}") == 1
    assert message in capsys.readouterr().err and not output.exists()
