"""From the rows of --labels to batches."""

import dataclasses
import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from compiler_opt import api
from compiler_opt.base import errors
from compiler_opt.data import (
    batching,
    label_matching,
    labelled,
    masking,
    normalization,
    older_splits,
    sources,
    split,
    vocabulary,
)
from compiler_opt.formats import label_files
from compiler_opt.model import label_heads
from compiler_opt.schema import labels
from compiler_opt.trace import index
from tests import helpers


@pytest.fixture(scope="module")
def entries():
    return index.build([str(helpers.RANGES)])


@pytest.fixture(scope="module")
def tables():
    return {
        level: api.embed(helpers.RANGES, "pretrained", level).to_pylist()
        for level in labels.LEVELS
    }


def read(tmp_path, rows):
    parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "labels.parquet")
    return label_files.read([tmp_path / "labels.parquet"])


def test_each_row_that_is_left_out_is_counted_and_named(
    tmp_path, entries, tables, caplog
):
    rows = [row | {"x": float(i)} for i, row in enumerate(tables["range"][:10])]
    rows[0]["function"], rows[1]["project"], rows[2]["range"] = "gone", "other", 999
    rows[3]["fingerprint"] = "x0"
    rows[4] |= {"fingerprint": None, "opcodes": ["NOOP"]}
    rows[5]["fingerprint"] = None
    rows += [rows[6], rows[7] | {"x": -1.0}]
    matched = label_matching.match(read(tmp_path, rows), entries)
    assert sorted(v["x"] for one in matched for v in one.values.values()) == [
        5,
        6,
        8,
        9,
    ]
    for start, named in (
        ("2 of 12 labelled rows match no function", "row 1 (gone in"),
        ("1 of 12 labelled rows name no live range", "range 999"),
        ("2 of 12 labelled rows are of code that has changed", "row 5 ("),
        ("1 of 12 labelled rows repeat the key", "row 11 ("),
        ("2 of 12 labelled rows share their key", "row 12 ("),
    ):
        assert any(start in line and named in line for line in caplog.messages), start


def test_labels_that_cannot_be_used_at_all(tmp_path, entries, tables):
    keys = [{n: row[n] for n in ("module", "function")} for row in tables["function"]]
    file = read(tmp_path, [row | {"x": i} for i, row in enumerate(keys[:3])])
    twins = [dataclasses.replace(e, project="b", code="0") for e in entries if e.ranges]
    for others, message in (
        ([*entries, *twins], "3 of 3 labelled rows match several"),
        ([dataclasses.replace(e, module="a.c") for e in entries], "such as .* a.c"),
        ([e for e in entries if e.decisions], "generate_default_trace --ranges"),
    ):
        with pytest.raises(errors.UserError, match=message):
            label_matching.match(file, others)


def test_labels_of_ranges_that_cannot_be_checked_are_refused(
    tmp_path, entries, tables, caplog
):
    rows = [
        {name: row[name] for name in ("module", "function", "range")} | {"x": i % 2}
        for i, row in enumerate(tables["range"])
    ]
    # Rows without a label count too.
    whole = [row | {"x": None} if i % 3 else row for i, row in enumerate(rows)]
    assert label_matching.match(read(tmp_path, whole), entries)
    assert "only the number of each function's ranges" in caplog.text
    for changed in (rows[:-1], [*rows, rows[0] | {"range": 999}]):
        with pytest.raises(errors.UserError, match="have no fingerprint"):
            label_matching.match(read(tmp_path, changed), entries)


@pytest.mark.parametrize("splitting", [split, older_splits])
def test_validation_gets_whole_functions_with_labels(entries, splitting):
    marked = [e for e in entries if e.ranges and e.module == "lstring.c"]
    counts = {entry.place: 1 for entry in marked}
    for given in ([], index.build([str(helpers.COMPACT)])):
        parts = splitting.of_entries(entries, given, 0.1, counts)
        held_out = sum(entry.place in counts for entry in parts.validation)
        assert held_out == pytest.approx(
            len(marked) / 5, abs=2 if splitting is split else 0.5
        )
        assert len(parts.training) + len(parts.validation) == len(entries) + len(given)
        trained = {(entry.module, entry.name) for entry in parts.training}
        assert not trained & {(entry.module, entry.name) for entry in parts.validation}


@pytest.mark.parametrize("level", labels.LEVELS)
def test_a_batch_holds_each_items_own_instructions(tmp_path, entries, tables, level):
    rows = tables[level]
    file = read(tmp_path, [row | {"number": i} for i, row in enumerate(rows)])
    known = vocabulary.load(helpers.FIXTURES / "run_v3" / "vocab")
    matched = label_matching.match(file, entries)
    given = labelled.LabelledRows.of(matched)
    batcher = batching.Batcher(known, normalization.Normalizer(known), masking.NONE)
    items = given.items(file.labels, sources.RangeStore(given.table.functions, batcher))
    items = dataclasses.replace(items, places=256)

    def opcodes(batch, slot):
        packed = batch.instructions
        tokens = packed.tokens[packed.flat_owners() == packed.columns[slot, 0]]
        return json.dumps(known.opcodes.unspelled(tokens.numpy()).tolist())

    def allowed(number):
        keys = ("module", "function", "range")[: 2 + (level == "range")]
        same = [
            r for r in tables["range"] if all(r[k] == rows[number][k] for k in keys)
        ]
        return [json.dumps([*map(known.opcodes.token, r["opcodes"])]) for r in same]

    encoded = []
    items.means(lambda batch: encoded.append(batch) or batch.current.state)
    assert sum(int(batch.decisions) for batch in encoded) == 466
    first, second = items.draw(1, 0), items.draw(1, 64)
    helpers.assert_same(first, items.draw(1, 0))
    assert not np.array_equal(first.instructions.tokens, second.instructions.tokens)
    for batch in (first, dataclasses.replace(items, is_static=True).draw(2, 0)):
        for slot, item in enumerate(batch.items.owners[: batch.decisions]):
            own = allowed(int(batch.items.targets[item, 0]))
            assert opcodes(batch, slot) in own and batch.items.sizes[item] == len(own)


def test_any_name_becomes_that_of_a_head():
    names = ["Is hot?", "is_hot", "action", "热", "2nd", "cost_mean"]
    given = [labels.Label(name, "", "range") for name in names]
    assert [label.head for label in label_heads.named(given, {"action"})] == [
        *("is_hot", "label_is_hot", "label_action", "label", "label_2nd"),
        "cost_mean_label",
    ]


@pytest.mark.parametrize("classes", [(), ("a", "b", "c")])
def test_a_head_starts_as_a_fit_to_the_encodings(classes):
    random = np.random.default_rng(0)
    hidden = random.normal(size=(400, 3))
    encodings = (hidden * [1, 3, 0.5] + 7).astype(np.float32)
    targets = np.float32(hidden.argmax(axis=1) if classes else hidden[:, 2])
    head = label_heads.LabelHead(labels.Label("x", "x", "range", classes), 0)
    head.layer = head.new_layer(3)
    head.loss = head.default_loss()
    sizes, later = np.ones(400, np.float32), np.arange(400) >= 200
    head.fit(encodings, sizes, np.where(later, np.nan, targets), np.arange(400))
    sums = head.sums(head.outputs(encodings, sizes), np.where(later, targets, np.nan))
    assert sums.count == 200
    assert sums.score > 185 > 2 * sums.baseline if classes else sums.score < 5
