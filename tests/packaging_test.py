import ast
import collections
import graphlib
import importlib.metadata
import os
import re
import sys
import tomllib

import pytest

from tests import helpers

# What each package may import, beside itself and `base`.
LAYERS = {
    "base": set(),
    "schema": set(),
    "runs": {"trace"},
    "trace": {"schema"},
    "formats": {"schema", "trace", "runs"},
    "embed": {"schema", "trace", "formats", "runtime", "clang", "collect"},
    "runtime": {"schema", "formats"},
    "clang": {"schema", "runs", "formats", "runtime"},
    "corpus": {"clang"},
    "cluster": {"clang"},
    "collect": {"schema", "trace", "clang"},
    "measure": {"formats", "clang"},
    "tune": {"schema", "runs", "formats", "clang", "measure"},
    "report": {"schema", "trace", "runs", "formats"},
    "data": {"schema", "trace", "formats"},
    "model": {"schema", "data"},
    "training": {"schema", "runs", "data", "model"},
    "pretraining": {"schema", "trace", "runs", "formats", "data", "model", "training"}
    | {"export"},
    "export": {"schema", "runs", "formats", "runtime", "clang", "data", "model"},
    "probe": {"schema", "trace", "formats", "data", "model", "export"},
    "policy": {"schema", "trace", "runs", "formats", "runtime", "clang", "measure"}
    | {"data", "model", "training", "export"},
    "mlgo": {"schema", "formats", "clang", "corpus", "policy"},
}
PACKAGE = helpers.ROOT / "compiler_opt"
# It runs in ml-compiler-opt's environment, where compiler_opt is another package.
FOR_MLGO = "mlgo/templates/regalloc_kit.py"


def imports(package, pattern="**/*.py"):
    names = set()
    for path in (PACKAGE / package).glob(pattern):
        if path == PACKAGE / FOR_MLGO and pattern != FOR_MLGO:
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return names


@pytest.mark.parametrize("package", LAYERS)
def test_imports_point_one_way(package):
    used = {n.split(".")[1] for n in imports(package) if n.startswith("compiler_opt.")}
    assert used - {package, "base", "__version__"} == LAYERS[package]


def test_every_package_has_a_layer_and_none_leads_back_to_itself():
    found = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert found == {*LAYERS, "cli"}
    graphlib.TopologicalSorter(LAYERS).prepare()


@pytest.mark.parametrize(
    ("folder", "others"),
    [
        ("", ("evictions", "ranges")),
        ("evictions", ("ranges",)),
        ("ranges", ("evictions",)),
    ],
)
def test_only_a_kind_of_policy_knows_of_itself(folder, others):
    banned = tuple(f"compiler_opt.policy.{other}" for other in others)
    assert [
        n for n in imports(f"policy/{folder}", "*.py") if n.startswith(banned)
    ] == []


def test_the_module_of_a_kit_imports_nothing_of_ours():
    used = {n.split(".")[1] for n in imports("", FOR_MLGO) if "compiler_opt" in n}
    assert used == {"rl"} and not (PACKAGE / "rl").exists()


def test_the_plugins_core_knows_nothing_of_eviction():
    for path in (PACKAGE / "plugin" / "Core").iterdir():
        assert not re.search(r"(?i)evict|RegAlloc/|\.\./", path.read_text()), path


def test_no_two_classes_have_one_name():
    names = collections.Counter(
        node.name
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.slow
def test_every_import_is_declared_and_pinned():
    def canonical(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((helpers.ROOT / "pyproject.toml").read_text())["project"]
    declared = set(map(canonical, project["dependencies"]))
    pins = re.findall(r"^\S+==", (helpers.ROOT / "requirements.txt").read_text(), re.M)
    assert declared <= set(map(canonical, pins))
    for extra in ("cluster", "onnx"):
        declared |= set(map(canonical, project["optional-dependencies"][extra]))
    providers = importlib.metadata.packages_distributions()
    modules = {name.split(".")[0] for name in imports("")}
    for module in modules - sys.stdlib_module_names - {"compiler_opt"}:
        assert declared & set(map(canonical, providers[module])), module


def test_help_the_runtime_and_what_workers_run_do_not_import_tensorflow():
    script = (
        "import sys\n"
        "from compiler_opt.cli import main\n"
        "from compiler_opt.runtime import tflite\n"
        "from compiler_opt.schema import function\n"
        "assert main.main(['--help']) == main.main(['evaluate', '--help']) == 0\n"
        "assert not {'tensorflow', 'distributed'} & set(sys.modules)\n"
        "from compiler_opt.data import shards, statistics\n"
        "from compiler_opt.policy.evictions import exploration\n"
        "from compiler_opt.policy.ranges import exploration\n"
        "assert 'tensorflow' not in sys.modules\n"
    )
    result = helpers.python("-c", script)
    assert result.returncode == 0, result.stderr
    assert "train_semisupervised" in result.stdout
    assert "--checkpoint" in result.stdout


@pytest.mark.slow
def test_the_installed_command_trains_outside_the_checkout(tmp_path):
    site = tmp_path / "site"
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    installed = helpers.python(
        "-m", "pip", "install", *offline, f"--target={site}", helpers.ROOT
    )
    assert installed.returncode == 0, installed.stderr
    result = helpers.python(
        site / "bin" / "compiler-opt",
        "train_semisupervised",
        f"--trace={helpers.COMPACT}",
        "--root_dir=run",
        *helpers.bind("train.max_steps=1", "data.row_kinds=1"),
        *helpers.bind("data.validation_fraction=0", *helpers.NO_COLUMN_HEADS),
        "--warm_start=pretrained",
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
    )
    assert result.returncode == 0, result.stderr
    assert (
        "@warmup_cosine" in (tmp_path / "run" / "config.gin").read_text()
    )  # default.gin
    assert f"weights of {site / 'compiler_opt/pretrained/run'}" in result.stderr
    assert (tmp_path / "run" / "encoder" / "epoch0" / "model.tflite").exists()
    shipped, written = (
        sorted(path.name for path in (top / "compiler_opt/plugin").rglob("*"))
        for top in (site, helpers.ROOT)
    )
    assert shipped == written
    for name in ("pretrained/run/policy/best.npz", "report/page.html", FOR_MLGO):
        assert (site / "compiler_opt" / name).exists()
