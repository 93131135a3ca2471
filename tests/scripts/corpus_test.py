import dataclasses
import hashlib
import tarfile

import pytest

from compiler_opt.base import errors
from compiler_opt.corpus import loading
from compiler_opt.trace import index
from scripts import fetching, projects
from tests import compiling, helpers

LISTED = {project.name: project for project in projects.load()}


def test_the_projects_are_pinned_and_split():
    for project in LISTED.values():
        assert project.split in projects.SPLITS
        assert "=" in project.debian or ("==" in project.pypi and project.sha256)
    splits = {name: project.split for name, project in LISTED.items()}
    assert splits["stb"] == splits["lua"] == "validation"
    assert list(splits.values()).count("test") >= 3
    # These share code: xxHash, the inverse DCT, and DXT compression.
    for first, second in (("lz4", "zstd"), ("stb", "libjpeg"), ("stb", "etcpak")):
        assert splits[first] == splits[second]


def test_the_bundled_traces_are_small_ours_and_from_no_test_project():
    paths = list((helpers.ROOT / "traces").glob("*.gz"))
    assert sum(path.stat().st_size for path in paths) <= 15e6
    names = {path.name.partition(".")[0] for path in paths}
    assert names == set(projects.BUNDLED)
    assert "test" not in {LISTED[name].split for name in names}
    entries = index.build([str(helpers.ROOT / "traces" / "lua.tfrecord.gz")])
    assert "use_def_distance" in entries[0].contents.instruction
    page = (helpers.ROOT / "traces" / "README.md").read_text()
    ranges = sum(entry.ranges for entry in entries)
    assert f"| {index.count_decisions(entries):,} | {ranges:,} |" in page and ranges


def test_a_package_is_verified_unpacked_and_configured(tmp_path):
    for name in ("src/a.c", "src/test.c", "other/b.c"):
        compiling.put(tmp_path / "pkg-1" / name, "")
    archive, folder = tmp_path / "pkg.tar.gz", tmp_path / "unpacked"
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(tmp_path / "pkg-1", "pkg-1")
    project = dataclasses.replace(
        LISTED["lz4"], folder="src", exclude=["test.c"], empty_headers=["x/config.h"]
    )
    with pytest.raises(errors.UserError, match="SHA-256"):
        fetching.unpack(project, archive, folder)
    assert not folder.exists()

    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    fetching.unpack(dataclasses.replace(project, sha256=digest), archive, folder)
    project.configure(folder)
    assert (folder / "x" / "config.h").exists()
    assert not list(folder.rglob("b.c"))
    [module] = loading.load(folder).modules
    assert module.arguments() == ["-O2", "-c", "a.c"]
