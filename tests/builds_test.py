"""Whole builds of a real program, with nothing but the output of `flags`."""

import os
import shlex
import shutil

import pytest

from compiler_opt.base import files
from tests import compiling, helpers

pytestmark = pytest.mark.slow

# Each is one copy of the program, optimised in its own way, under its own names.
COPIES = ["-O2", "-O3", "-Os", "-O2 -fno-unroll-loops", "-O3 -fno-vectorize", "-O1"]
RENAMED = "main", "pack", "unpack", "digest"


@pytest.fixture
def sources(tmp_path):
    """A program that runs the copy which its argument names."""
    folder = tmp_path / "source"
    numbers = range(len(COPIES))
    for n in numbers:
        names = "".join(f"#define {name} {name}{n}\n" for name in RENAMED)
        compiling.put(folder / f"copy{n}.c", names + compiling.ROUND_TRIP.read_text())
    mains = [f"main{n}" for n in numbers]
    compiling.put(
        folder / "main.c",
        "".join(f"int {name}(void);\n" for name in mains)
        + f"int (*volatile copies[])(void) = {{{', '.join(mains)}}};\n"
        + "int main(int count, char **words) { return copies[*words[1] - '0'](); }\n",
    )
    return folder


def check(program):
    for number in range(len(COPIES)):
        compiling.check_round_trip(program, str(number))
    return program.read_bytes()


@pytest.fixture
def cmake(compiler, sources, run, tmp_path):
    """Configures and builds from nothing, and returns the program that it checked."""
    compiling.put(
        sources / "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.13)\nproject(p C)\nfile(GLOB all *.c)\n"
        "add_executable(program ${all})\ntarget_link_libraries(program m)\n",
    )
    program, build = compiling.needs("cmake"), tmp_path / "build"

    def make(cflags, ldflags=(), **variables):
        shutil.rmtree(build, ignore_errors=True)
        variables = os.environ | variables | {"CC": compiler.clang.path}
        variables["CFLAGS"] = shlex.join(["-w", *cflags])
        variables["LDFLAGS"] = shlex.join(ldflags)
        configure = "-S", sources, "-B", build, "-DCMAKE_BUILD_TYPE=Release"
        for words in (configure, ("--build", build, "--parallel=2")):
            result = run(program, *words, env=variables)
            assert (result.returncode, result.stderr) == (0, b""), result.stdout
        return check(build / "program")

    return make


@pytest.fixture
def bitcode(compiler, sources, run, common, tmp_path):
    """Puts the sources' objects for LTO in the folder, and returns their names."""

    def make(flag):
        levels = {f"copy{n}": level.split() for n, level in enumerate(COPIES)}
        with files.locked(common / "bitcode.lock", wait=True):
            for name, level in (levels | {"main": ["-O2"]}).items():
                if not (kept := common / f"{name}{flag}.o").exists():
                    words = "-w", *level, flag, "-c", sources / f"{name}.c", "-o", kept
                    run(compiler.clang.path, *words, check=True)
                shutil.copy(kept, tmp_path / f"{name}.o")
        return [f"{name}.o" for name in [*levels, "main"]]

    return make


@pytest.fixture
def link(compiler, run, tmp_path):
    """Links, and returns the program that it checked."""

    def make(*words, **variables):
        command = compiler.clang.path, "-O2", "-fuse-ld=lld", *words, "-lm"
        result = run(*command, "-o", "program", env=os.environ | variables)
        assert (result.returncode, result.stderr) == (0, b"")
        return check(tmp_path / "program")

    return make


def test_ccache_keeps_each_policys_build_apart(cmake, flags, tmp_path):
    cached = {
        "CMAKE_C_COMPILER_LAUNCHER": compiling.needs("ccache"),
        "CCACHE_DIR": str(tmp_path / "ccache"),
    }
    ways = [[], flags(helpers.EVICTING), flags("random")]
    first = [cmake(words, **cached) for words in ways]
    assert len(set(first)) == 3 and first[1] == cmake(flags(helpers.EVICTING))
    hits = compiling.ccache_hits(os.environ | cached)
    assert [cmake(words, **cached) for words in ways] == first
    assert compiling.ccache_hits(os.environ | cached) - hits >= 3 * (len(COPIES) + 1)


def test_cmake_with_thinlto(cmake, flags):
    plain = cmake(["-flto=thin"], ["-fuse-ld=lld"])
    assert (
        cmake(
            ["-flto=thin", *flags(helpers.EVICTING)], flags(helpers.EVICTING, "--link")
        )
        != plain
    )


@pytest.mark.parametrize("policy", [helpers.EVICTING, "random"], ids=["model", "any"])
def test_thinlto_gives_one_result_for_any_number_of_threads(
    bitcode, link, flags, policy
):
    objects = ["-flto=thin", *bitcode("-flto=thin")]
    ours = *objects, *flags(policy, "--link")
    programs = {link(*ours, f"-Wl,--thinlto-jobs={jobs}") for jobs in (1, 2, 7)}
    assert len(programs) == 1 and link(*objects) not in programs


def test_full_lto_gives_one_result_for_any_number_of_threads(bitcode, link, flags):
    objects = ["-flto", *bitcode("-flto")]
    # Partitions are compiled at the same time. Their number changes any LTO build.
    for partitions in ([], ["-Wl,--lto-partitions=4"]):
        ours = *objects, *partitions, *flags(helpers.EVICTING, "--link")
        programs = {link(*ours, f"-Wl,--threads={threads}") for threads in (1, 4)}
        assert len(programs) == 1 and link(*objects, *partitions) not in programs


def test_thinltos_cache_keeps_each_policys_code_apart(bitcode, link, flags):
    objects = ["-flto=thin", *bitcode("-flto=thin"), "-Wl,--thinlto-cache-dir=cache"]
    ways = [[], flags(helpers.EVICTING, "--link"), flags("random", "--link")]
    first = [link(*objects, *words) for words in ways]
    assert len(set(first)) == 3
    assert link(*objects, *ways[1]) == first[1]


def test_each_thread_of_a_link_has_a_log_of_its_own(bitcode, link, flags, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    words = "-flto=thin", *bitcode("-flto=thin"), *flags(helpers.EVICTING, "--link")
    link(*words, "-Wl,--thinlto-jobs=7", COMPILER_OPT_LOG=str(logs))
    deciding = [functions for _, functions in compiling.logs(logs) if functions]
    copies = [{function.name[-1:] for function in log} for log in deciding]
    assert sorted(copies, key=min) == [{b"%d" % n} for n in range(len(COPIES))]


def test_distributed_thinlto(compiler, bitcode, link, flags, run):
    clang, objects = compiler.clang.path, bitcode("-flto=thin")
    indexing = "-flto=thin", "-fuse-ld=lld", "-Wl,--thinlto-index-only"
    run(clang, "-O2", *indexing, *objects, "-lm", check=True)

    def build(*words):
        for name in objects:
            backend = f"-fthinlto-index={name}.thinlto.bc", "-c", "-x", "ir", name
            run(clang, "-O2", *words, *backend, "-o", f"native-{name}", check=True)
        return link(*(f"native-{name}" for name in objects))

    assert build(*flags(helpers.EVICTING)) != build()


def test_a_damaged_bundle_is_one_error_from_all_threads(
    compiler, bitcode, flags, run, tmp_path
):
    folder = compiling.bundle_of(flags(helpers.EVICTING))
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "policy.tflite").write_bytes(b"")
    words = [
        w.replace(str(folder), str(copy)) for w in flags(helpers.EVICTING, "--link")
    ]
    words += ["-flto=thin", "-Wl,--thinlto-jobs=7", *bitcode("-flto=thin"), "-lm"]
    result = run(compiler.clang.path, "-O2", *words)
    ours, drivers = result.stderr.decode().splitlines()
    assert ours.startswith(f"error: compiler-opt: {copy / 'policy.tflite'} is damaged")
    assert "linker command failed with exit code 1" in drivers
    assert not (tmp_path / "a.out").exists()


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_a_sanitizer_finds_nothing_in_a_link_with_threads(
    compiler, bitcode, link, flags, run, tmp_path, sanitizer
):
    objects = ["-flto=thin", "-Wl,--thinlto-jobs=4", *bitcode("-flto=thin")]
    expected = link(*objects, *flags(helpers.EVICTING, "--link"))
    clang = compiling.sanitizing(compiler.clang, sanitizer, tmp_path)
    printed = compiling.flags(helpers.EVICTING, f"--clang_path={clang}", "--link")
    assert printed.returncode == 0, printed.stderr
    words = shlex.split(printed.stdout)
    plugin = compiling.bundle_of(words) / "plugin.so"
    assert f"__{sanitizer[0]}san_init".encode() in plugin.read_bytes()
    result = run(clang, "-O2", *objects, *words, "-lm", "-o", "watched")
    assert (result.returncode, result.stderr.decode()) == (0, "")
    assert (tmp_path / "watched").read_bytes() == expected
