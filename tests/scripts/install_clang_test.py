import os
import shutil
import subprocess

import pytest

from tests import compiling, helpers


@pytest.mark.parametrize("user", [0, 1000])
def test_only_root_installs_and_says_so_first(tmp_path, user):
    compiling.script(tmp_path / "id", f"echo {user}")
    compiling.script(tmp_path / "apt-get", 'echo "ran $*" >&2')
    lines = subprocess.run(
        [shutil.which("sh"), helpers.ROOT / "scripts" / "install_clang.sh"],
        env={"PATH": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=True,
    ).stdout.splitlines()
    assert lines[0].startswith("The compiler tests will skip" if user else "Installing")
    assert lines[-1].startswith("  sudo apt-get install" if user else "ran install")
    assert " clang-22 llvm-22-dev lld-22 " in lines[-1]


@pytest.mark.slow
@pytest.mark.parametrize(("ci", "outcome"), [("", "1 skipped"), ("true", "1 error")])
def test_without_clang_a_test_skips_except_in_ci(tmp_path, ci, outcome):
    test = compiling.put(tmp_path / "a_test.py", "def test_it(newest_clang): ...")
    environment = os.environ | {"PATH": str(tmp_path), "CI": ci}
    result = helpers.python(
        "-m", "pytest", "-qrs", "-ptests.skipping", test, env=environment
    )
    assert outcome in result.stdout.splitlines()[-1]
    assert "apt-get install clang-22" in result.stdout
