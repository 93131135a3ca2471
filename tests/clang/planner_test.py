"""A range policy in a real compiler."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

from compiler_opt import api
from compiler_opt.base import errors
from compiler_opt.clang import parking, policies
from compiler_opt.formats import pretrained
from compiler_opt.policy.ranges import exploration
from compiler_opt.runtime import tflite
from compiler_opt.schema import features
from tests import compiling, helpers

VERSION_2 = helpers.FIXTURES / "policy_v2"
VERSION_3 = helpers.FIXTURES / "policy_v3"


def results(compiler, folder, source=compiling.ROUND_TRIP):
    done = compiling.build(compiler, folder, source=source)
    return {function.name.decode(): function.results for function in done.functions()}


@pytest.mark.parametrize(
    "folder", [pretrained.POLICY, VERSION_2, VERSION_3], ids=["own", "v2", "v3"]
)
def test_the_compiler_proposes_what_the_interpreter_does(compiler, tmp_path, folder):
    way = compiling.with_policy(compiler, folder)
    with parking.serving({"mix_integers"}) as lot:
        compiling.build(way, tmp_path, variables=lot.environment)
        [function] = lot.functions
        block, numbers = exploration.describe(function)
        plans = function.proposals()
    inputs = {"features": block.features}
    if (folder / "encoder").exists():
        encoder = api.load_encoder(folder / "encoder")
        present = np.arange(64) < block.counts[:, None]
        padded = {name: np.zeros(present.shape) for name in encoder.inputs}
        for name, values in padded.items():
            values[present] = block.instructions[name]
        inputs["encoding"] = encoder.encode(padded, block.numbering)
    model = tflite.Model(folder / "model.tflite")
    rows = np.arange(-(-numbers.size // 64) * 64).reshape(-1, 64) % numbers.size
    expected = np.concatenate(
        [model({n: v[part] for n, v in inputs.items()})["shifts"] for part in rows]
    )[: numbers.size]
    found = np.stack([exploration.shifts_of(plan, numbers) for plan in plans], axis=1)
    assert numbers.size > 64 and expected.any()
    np.testing.assert_array_equal(found, expected)


_LOOP = """
void note(void);
long sum(const volatile long *in, long count, long kept) {
  long total = 0;
  do
    total += *in;
  while (--count);
  note();
  return total ^ kept;
}
"""


def test_the_features_of_a_loop_and_of_what_lives_through_it(compiler, tmp_path):
    way = dataclasses.replace(compiler, cflags=["-fno-unroll-loops"])
    source = compiling.put(tmp_path / "a.c", _LOOP)
    with parking.serving({"sum"}) as lot:
        compiling.build(way, tmp_path, source=source, variables=lot.environment)
        block, _ = exploration.describe(lot.functions[0])
    rows = [dict(zip(features.RANGE, row, strict=True)) for row in block.features]
    kept, *_, total = sorted(rows, key=lambda row: (row["accesses"], row["length"]))
    # It is written and read once a call, and lives across one call.
    assert (kept["accesses"], kept["calls_by_accesses"]) == (1, -1)
    assert (kept["write_share"], kept["fixed_copy_share"]) == (0.5, 0.5)
    assert kept["lifetime_by_accesses"] > 5 > 2 > total["lifetime_by_accesses"]
    assert total["accesses_by_hottest_range"] == 0 and total["update_share"] > 0.4
    assert all(0 < row["pressure"] < 0.5 for row in rows)
    assert not any(row["crowded_share"] or row["is_local"] for row in rows)


@pytest.mark.slow
def test_with_a_profile_hot_functions_gain_and_none_loses(compiler, guided, tmp_path):
    plain = dataclasses.replace(compiler, cflags=[f"-fprofile-use={tmp_path / 'p'}"])
    default = results(plain, tmp_path)
    ours = results(compiling.with_policy(plain, "pretrained"), tmp_path)
    assert any("corrected" in own for own in ours.values())
    for name, own in ours.items():
        assert own["instructions"] <= default[name]["instructions"]
        assert (own["cost"] < default[name]["cost"]) == ("corrected" in own)
        assert own["cost"] <= default[name]["cost"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", [[], ["-flto=thin"], ["-flto", "-Wl,--lto-partitions=2"]], ids=str
)
def test_a_corrected_program_is_right_and_the_same_on_any_number_of_threads(
    guided, flags, run, tmp_path, words
):
    def program(*further):
        run(*guided, "-fuse-ld=lld", *words, *further, check=True)
        compiling.check_round_trip(tmp_path / "a.out")
        return (tmp_path / "a.out").read_bytes()

    ours = *flags(), *flags("pretrained", "--link"), "-mllvm", "-verify-machineinstrs"
    programs = {program(*ours, f"-Wl,--threads={count}") for count in (1, 4)}
    assert len(programs) == 1 and program() not in programs


@pytest.mark.slow
def test_a_function_that_the_profile_never_saw_loads_nothing(
    compiler, flags, run, tmp_path
):
    body = "void observe(unsigned long x) {}\nint main(void) { return 0; }"
    sources = compiling.PRESSURE, compiling.put(tmp_path / "main.c", body)
    run(compiler.clang.path, "-O2", "-fprofile-generate", *sources, check=True)
    run("./a.out", check=True)
    merger = compiler.clang.tool("llvm-profdata")
    run(merger, "merge", *tmp_path.glob("*.profraw"), "-o", "p", check=True)
    copy = shutil.copytree(folder := compiling.bundle_of(flags()), tmp_path / "copy")
    (copy / "libLiteRt.so").unlink()
    words = [word.replace(str(folder), str(copy)) for word in flags()]
    command = compiler.clang.path, "-O2", "-fprofile-use=p", "-S", "-o-", sources[0]
    assert run(*command, *words, check=True).stdout == run(*command).stdout


def test_logs_remarks_and_debug_information_change_no_code(
    compiler, flags, run, tmp_path
):
    def code(*words):
        command = compiler.clang.path, "-O2", "-c", compiling.PRESSURE, "-o", "a.o"
        result = run(*command, *words, check=True)
        run("objcopy", "-O", "binary", "-j", ".text*", "a.o", "code", check=True)
        return (tmp_path / "code").read_bytes(), result.stderr.decode()

    expected, said = code(*flags(), "-Rpass=compiler-opt")
    assert 1 <= said.count("is allocated by the policy's plan") <= 2
    assert expected != code()[0]
    assert expected == code(*flags(), "-g", "-mllvm", "-verify-machineinstrs")[0]
    assert expected == code(*flags(), "-fsave-optimization-record")[0]
    # The copies of the compiler must not add their own remarks.
    record = (tmp_path / "a.opt.yaml").read_text()
    assert record.count("Name:            StackSize") == 3
    way = compiling.with_policy(compiler, "pretrained")
    logged, real = (
        compiling.build(way, tmp_path / str(log), log=log).object_file.read_bytes()
        for log in ("decisions", None)
    )
    assert logged == real


def test_another_target_is_refused(compiler, flags, run):
    words = "--target=aarch64-linux-gnu", "-O2", "-c", compiling.PRESSURE
    compiling.one_error(run(compiler.clang.path, *flags(), *words), "policy for x86_64")


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ([], "is damaged"),
        ([0, -1, 0], "is damaged"),
        ([0], "differs from its metadata"),
    ],
)
def test_edited_metadata_is_one_error(compiler, tmp_path, costs, message):
    path = shutil.copytree(VERSION_2, tmp_path / "policy") / "metadata.json"
    compiling.put(path, json.loads(path.read_text()) | {"callee_saved_costs": costs})
    with pytest.raises(errors.UserError, match=message):
        policies.load(str(path.parent)).applied_by(compiler)
