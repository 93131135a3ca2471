"""A real scheduler and two workers give what one machine does."""

import json
import re
import shutil
import subprocess

import dask
import numpy as np
import pytest

from compiler_opt.base import workers
from compiler_opt.cluster import client
from compiler_opt.corpus import loading
from compiler_opt.data import (
    selection,
    settings,
    shards,
    statistics,
    streak_format,
    vocabulary_builder,
)
from compiler_opt.formats import policy_files
from compiler_opt.policy import excerpts, rollouts
from compiler_opt.policy.evictions import exploration
from compiler_opt.trace import index, parsing
from tests import compiling, helpers, local_cluster

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(compiler):
    with local_cluster.running(2) as started:
        yield client.Cluster(started.address, 60)


@pytest.fixture
def both(cluster, compiler, tmp_path, capsys):
    """Runs a command here and on the cluster, and returns what each wrote and said."""

    def run(command, output, *flags):
        found = []
        for way in ("--num_workers=1", f"--scheduler={cluster.address}"):
            path = tmp_path / way[2:5] / output.partition("=")[2]
            own = f"{output.partition('=')[0]}={path}", way
            status = helpers.command(command, *own, *flags)
            said = capsys.readouterr()
            assert status == 0, said.err
            found.append((path, (said.out + said.err).replace(str(path), "")))
        return found

    return run


@pytest.fixture
def project(tmp_path):
    top, entries = tmp_path / "project", []
    for name in ("a.c", "b b.c", "broken.c", "c.c"):
        compiling.put(top / name, "int f(" if name == "broken.c" else None)
        words = ["gcc", "-O2", "-fno-tree-pre", "-c", name]
        entries.append({"directory": str(top), "file": name, "arguments": words})
    return [f"--data_path={compiling.put(top / 'compile_commands.json', entries)}"]


def test_a_trace_with_a_policy_and_trials(both, project):
    flags = "--trials=2", "--ranges", f"--policy_path={helpers.POLICY}"
    (here, _), (there, said) = both(
        "generate_default_trace", "--output_path=trace.gz", *project, *flags
    )
    assert here.read_bytes() == there.read_bytes()
    assert "3 with live ranges, 0 without, 1 failed" in said
    assert "warning: broken.c: the compiler failed" in said
    assert said.count("Leaving out -fno-tree-pre") == 1
    assert "collecting: 1/4 modules" in said


def test_a_table(both, project):
    (here, _), (there, _) = both("embed", "--output=table.parquet", *project)
    assert here.read_bytes() == there.read_bytes()


def test_a_policys_scores(both, project):
    def without_times(value):
        if isinstance(value, dict):
            return {
                n: without_times(v)
                for n, v in value.items()
                if "seconds" not in n and "time" not in n
            }
        return [*map(without_times, value)] if isinstance(value, list) else value

    found = both(
        "evaluate_policy", "--output=scores.json", *project, "--policy_path=pretrained"
    )
    here, there = (without_times(json.loads(path.read_text())) for path, _ in found)
    assert here == there and len(here["functions"]) == 6


def test_a_range_policys_run(both):
    small = "ranges.members=1", "ranges.trials_per_function=4", "improvement.epochs=1"
    small += "improvement.rounds=1", "improvement.max_function_decisions=999"
    code = f"--data_path={compiling.PRESSURE}", f"--eval_data_path={compiling.VECTORS}"
    (here, _), (there, _) = both(
        "train_policy",
        "--root_dir=run",
        "--gin_files=ranges.gin",
        *code,
        *helpers.bind(*small),
    )
    for name in ("trials/*.npz", "excerpts/*/*", "saved_policy/model.tflite"):
        ours, theirs = (
            [p.read_bytes() for p in sorted(top.glob(name))] for top in (here, there)
        )
        assert ours == theirs != []


def test_an_eviction_policys_trials(cluster, compiler, tmp_path):
    cut = excerpts.prepare([loading.load(compiling.PRESSURE)], compiler, tmp_path)
    found = []
    for pool in (workers.Local(1), cluster):
        playing = rollouts.Rollouts(compiler, pool).with_policy(
            policy_files.find(helpers.POLICY), tmp_path / "bundle"
        )
        work = exploration.Exploring(
            playing.of_excerpts, playing.encoder, "cost", 2, 2, 1.0, 0, True, np.inf
        )
        [(_, (examples, allocations))] = playing.each("exploring", cut, work.explore)
        assert any(one.trials for one in allocations)
        found.append(
            (allocations, [array.tobytes() for array in vars(examples).values()])
        )
    assert found[0] == found[1]


def test_prepared_traces_on_one_core_on_two_and_on_the_cluster(
    cluster, monkeypatch, caplog, tmp_path
):
    (cut := tmp_path / "cut.gz").write_bytes(helpers.TRIALS.read_bytes()[:-30])

    def prepare(pool):
        caplog.clear()
        entries = index.build([str(helpers.COMPACT), str(cut)], True, pool=pool)
        schema = selection.choose_schema(entries, settings.DataSettings())
        counted = statistics.Statistics(entries, schema, pool=pool)
        vocabulary = vocabulary_builder.VocabularyBuilder().build(counted)
        made = shards.Shards(
            entries, streak_format.Format(vocabulary, "decisions", 4, 1), 3, pool=pool
        )
        assert "skipped 1 bad record" in caplog.text
        return (
            entries,
            vocabulary.parts(),
            [path.read_bytes() for path in made.prepare()],
        )

    expected = prepare(workers.Local(1))
    monkeypatch.setattr(index, "_BYTES_A_CHUNK", 1)
    monkeypatch.setattr(index, "_WEIGHT_A_CHUNK", 1)
    monkeypatch.setattr(parsing, "parse", None)  # So it cannot be done here.
    monkeypatch.setattr(streak_format.Format, "encode", None)
    assert prepare(workers.Local(2)) == expected
    assert prepare(cluster) == expected


def test_training_leaves_its_traces_to_the_cluster(
    cluster, monkeypatch, tmp_path, sketched_exports
):
    monkeypatch.setattr(parsing, "parse", None)
    monkeypatch.setattr(streak_format.Format, "encode", None)
    flags = helpers.bind("train.max_steps=1", *helpers.LEAN)
    assert (
        helpers.train(
            helpers.COMPACT, tmp_path, f"--scheduler={cluster.address}", *flags
        )
        == 0
    )


def test_tls(collect, tmp_path, capsys, monkeypatch):
    def certificate(name):
        request = ["req", "-x509", "-newkey=ed25519", "-nodes", "-subj=/CN=cluster"]
        key, own = tmp_path / f"{name}.key", tmp_path / f"{name}.pem"
        command = [compiling.needs("openssl"), *request, "-keyout", key, "-out", own]
        subprocess.run(command, check=True, capture_output=True)
        return {"CERT": str(own), "KEY": str(key)}

    def as_client(files):
        return dask.config.set(
            {f"distributed.comm.tls.client.{n.lower()}": p for n, p in files.items()}
        )

    ours, theirs = certificate("ours"), certificate("theirs")
    prefix = "DASK_DISTRIBUTED__COMM__TLS__"
    variables = {
        f"{prefix}{role}__{n}": p
        for role in ("SCHEDULER", "WORKER")
        for n, p in ours.items()
    }
    variables[f"{prefix}CA_FILE"] = ours["CERT"]
    monkeypatch.setattr(client, "_CONNECT_SECONDS", 2)
    with local_cluster.running(1, "--protocol=tls", **variables) as started:
        flag = f"--scheduler={started.address}"
        assert flag.startswith("--scheduler=tls://")
        assert collect(compiling.PRESSURE, flag) is None
        with dask.config.set({"distributed.comm.tls.ca-file": ours["CERT"]}):
            with as_client(theirs):
                assert collect(compiling.PRESSURE, flag) is None
            assert capsys.readouterr().err.count("and the certificates") == 2
            monkeypatch.undo()
            with as_client(ours):
                assert collect(compiling.PRESSURE, flag) == collect(compiling.PRESSURE)


def test_a_worker_with_another_header_is_refused(collect, tmp_path, capsys):
    """It sees another folder in the same place, as another machine would."""
    source = compiling.put(tmp_path / "ours" / "a.c", '#include "x.h"')
    shutil.copytree(source.parent, theirs := tmp_path / "theirs")
    header = compiling.put(source.with_name("x.h"))
    compiling.put(theirs / "x.h", f"{header.read_text()}\nint more;")
    unshare = compiling.needs("unshare"), "--map-root-user", "--mount"
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this machine allows no mount namespace.")
    binding = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
    launcher = *unshare, "sh", "-c", binding, "sh", str(theirs), str(source.parent)
    with local_cluster.running(0) as started:
        started.add_worker(launcher=launcher)
        assert collect(source, f"--scheduler={started.address}") is None
    assert f"its {header} differs from ours" in capsys.readouterr().err


def test_every_recipe_binds_to_one_address():
    page = (helpers.ROOT / "docs" / "cluster.md").read_text()
    commands = re.findall(r"(?<!`)dask (?:scheduler|worker|ssh) .*", page)
    assert len(commands) >= 7
    for command in commands:
        assert re.search("--host|--interface", command)
        assert "--dashboard-address 127.0.0.1" in command
