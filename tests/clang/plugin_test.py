"""The plugin, inside a real clang."""

import collections
import dataclasses
import os
import re

import numpy as np
import pytest
import tensorflow as tf

from compiler_opt.base import processes
from compiler_opt.clang import opcode_table
from compiler_opt.corpus import loading
from compiler_opt.schema import features
from compiler_opt.trace import index
from tests import compiling, helpers

TARGETS = {
    "x86_64": ["--target=x86_64-linux-gnu"],
    "aarch64": ["--target=aarch64-linux-gnu"],
    # With vectors, RISC-V allocates in two rounds.
    "riscv64": ["--target=riscv64-linux-gnu", "-march=rv64gcv"],
    # It has 64 vector registers, for 32 columns.
    "powerpc64le": ["--target=powerpc64le-linux-gnu"],
}
X86 = f"--cflags={TARGETS['x86_64'][0]}"


def columns(example):
    """Yields each column's per-instruction features."""
    names = helpers.instruction_features(example)
    lists = {name: np.concatenate(helpers.get(example, name)) for name in names}
    counts = np.concatenate(helpers.get(example, "instruction_count"))
    for end, count in zip(counts.cumsum(), counts, strict=True):
        if count:
            yield {name: values[end - count : end] for name, values in lists.items()}


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("flags", [["-O2"], ["-O3", "-g", "-fPIC"]])
def test_the_object_file_is_byte_identical(compiler, tmp_path, target, flags):
    flags = [*flags, *TARGETS[target]]
    for module in loading.load(compiling.SOURCES).modules:
        done = dataclasses.replace(compiler, cflags=flags).compile(
            module, tmp_path, processes.Processes(), log="decisions"
        )
        assert done.logs[0].stat().st_size > 100_000  # It did make decisions.
        plain = tmp_path / "plain.o"
        compiling.run(compiler, *module.arguments(), *flags, "-c", "-o", plain)
        assert done.object_file.read_bytes() == plain.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_a_valid_trace_for_each_target(compiler, collect, target):
    examples = collect(compiling.SOURCES, f"--cflags={' '.join(TARGETS[target])}")
    assert [compiling.text(example, "function") for example in examples] == [
        "mix_integers",
        "mix_doubles",
        "_Z5churnILi36EElPKDv4_iPS0_l",
    ]
    assert len(index.build([str(collect.path)])) == 3  # Every label is legal.
    table = opcode_table.read(compiler.clang, compiling.text(examples[0], "target"))
    assert table.compiler == (target, compiling.text(examples[0], "llvm_version"))
    for example in examples:
        assert example.context.feature["score"].float_list.value[0] > 0
        names = helpers.opcode_names(example)
        assert set(names) == set(np.concatenate(helpers.get(example, "use_def_opcode")))
        assert names.items() <= table.names.items()
        mask, free, counts = (
            np.array(helpers.get(example, name))
            for name in ("mask", "is_free", "instruction_count")
        )
        np.testing.assert_array_equal(counts > 0, (mask == 1) & (free == 0))
    labels = np.concatenate([helpers.get(e, "index_to_evict") for e in examples])
    assert (labels == 32).any()
    assert ((labels >= 0) & (labels < 32)).any()
    assert (labels == -1).any() == (target == "powerpc64le")


def test_a_label_without_a_legal_column_is_counted(collect, capsys):
    usual = collect(compiling.SOURCES, X86)
    assert "-1" not in capsys.readouterr().out.splitlines()[-1]
    # The ML advisor now masks each range that has been evicted before.
    masked = "--cflags=-mllvm -mlregalloc-max-eviction-count=0"
    examples = collect(compiling.SOURCES, X86, masked)
    output = capsys.readouterr().out
    labels = np.concatenate([helpers.get(e, "index_to_evict") for e in examples])
    assert f"\n{(labels == -1).sum()} decision(s) are labelled -1" in output
    assert re.search(r"\n\d+ eviction\(s\) are not in the trace", output)
    scores = [
        [e.context.feature["score"] for e in trace] for trace in (usual, examples)
    ]
    assert scores[0] == scores[1]


def test_the_instructions_agree_with_llvms_own_state(collect):
    """A column holds the right ranges if its hottest block is the one LLVM saw."""
    for example in collect(compiling.PRESSURE, X86):
        lists = {name: helpers.get(example, name) for name in helpers.lists(example)}
        checked = 0
        for step, counts in enumerate(lists["instruction_count"]):
            owners = np.repeat(np.arange(33), counts)
            hottest = np.zeros(33)
            np.maximum.at(hottest, owners, lists["use_def_freq"][step])
            # LLVM keeps its sums from the first time it saw a range, so some are stale.
            checked += np.allclose(
                hottest / hottest.max(), lists["hottest_bb_freq_by_max"][step]
            )
        assert checked > 0.8 * len(lists["mask"])


def test_distance_loop_depth_and_operand_index(collect):
    integers, doubles = collect(compiling.PRESSURE, X86)
    names = helpers.opcode_names(integers)
    depths = collections.defaultdict(list)
    copies = set()
    for column in columns(integers):
        distances = column["use_def_distance"]
        assert distances[0] == 0
        assert (distances >= 0).all()
        for i, number in enumerate(column["use_def_opcode"]):
            depths[column["use_def_loop_depth"][i]].append(column["use_def_freq"][i])
            if names[number] == "COPY":
                copies.add(
                    (column["use_def_is_def"][i], column["use_def_operand_index"][i])
                )
    assert copies == {(1, 0), (0, 1)}
    assert sorted(depths) == [0, 1, 2]
    assert max(depths[0]) <= 1 < np.median(depths[1]) < np.median(depths[2])
    assert max(c["use_def_loop_depth"].max() for c in columns(doubles)) == 1
    # A value is loaded before 39 others, and first used after them.
    assert max(c["use_def_distance"].max() for c in columns(doubles)) >= 40


def test_debug_information_changes_no_feature(collect):
    plain, debug = (
        collect(compiling.PRESSURE),
        collect(compiling.PRESSURE, "--cflags=-g"),
    )
    assert plain == debug


def test_a_symbol_that_is_not_utf8(compiler, collect, tmp_path):
    bitcode = tmp_path / "odd.ll"
    compiling.run(
        compiler, "-O2", "-S", "-emit-llvm", compiling.PRESSURE, "-o", bitcode
    )
    bitcode.write_text(bitcode.read_text().replace("@mix_doubles", r'@"a\FF\22\0Ab"'))
    assert os.fsencode(compiling.text(collect(bitcode)[1], "function")) == b'a\xff"\nb'


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["compact", "dense"])
def test_a_stock_reader_parses_the_21_features(collect, layout):
    examples = collect(compiling.PRESSURE, f"--layout={layout}")
    stock = helpers.lists(helpers.read(helpers.STOCK)[0])
    assert set(stock) == {*features.STATE, "mask", "index_to_evict", "reward"}
    specs = {}
    for name, steps in stock.items():
        kind = steps.feature[0].WhichOneof("kind")
        width = len(getattr(steps.feature[0], kind).value)
        dtype = tf.float32 if kind == "float_list" else tf.int64
        specs[name] = tf.io.FixedLenSequenceFeature([width] if width > 1 else [], dtype)
    records = tf.data.TFRecordDataset(str(collect.path), "GZIP")
    for record, example in zip(records, examples, strict=True):
        _, parsed = tf.io.parse_single_sequence_example(record, sequence_features=specs)
        assert parsed["mask"].shape == (helpers.count_decisions([example]), 33)
        assert not parsed["reward"].numpy().any()


@pytest.mark.slow
def test_the_dense_layout_holds_the_same_decisions(collect):
    compact = collect(compiling.PRESSURE)
    for example in compact:
        helpers.make_dense(example, 64)
    assert collect(compiling.PRESSURE, "--layout=dense") == compact
