"""Commands of several jobs, and jobs that generate code without the plugin."""

import dataclasses
import os
import shlex

import pytest

from compiler_opt.clang import module, plugin
from tests import compiling

OFFLOADS = {
    # Without -cuid, a symbol is named after a hash of the command.
    "hip": "-x hip --offload-arch=gfx900 -nogpuinc -nogpulib --no-gpu-bundle-output "
    "-cuid=a",
    "cuda": "-x cuda --offload-arch=sm_70 -nocudainc -nocudalib -w "
    "--cuda-feature=+ptx70",
    "openmp": "-x c -fopenmp -fopenmp-targets=aarch64-linux-gnu",
}


def needs_offloading(compiler):
    clang = compiler.clang
    if clang.version < (22,) and not (clang.folder / "clang-offload-bundler").exists():
        pytest.skip(f"{clang.path} comes without the tools that join jobs.")


@pytest.fixture
def both_sides(tmp_path):
    """A source whose function runs out of registers on the host and on the device."""
    return compiling.put(
        tmp_path / "both.c",
        f"""#ifdef _OPENMP
#pragma omp begin declare target
#else
#pragma clang force_cuda_host_device begin
#endif
#include "{plugin.PROBE}"
#ifdef _OPENMP
#pragma omp end declare target
#else
#pragma clang force_cuda_host_device end
void __attribute__((device, used)) kept(long *Port) {{ probe(Port); }}
#endif
""",
    )


@pytest.mark.parametrize("kind", OFFLOADS)
def test_a_devices_code_keeps_the_heuristic(compiler, flags, run, both_sides, kind):
    def code(side, *words):
        command = compiler.clang.path, "-O2", *OFFLOADS[kind].split(), *words
        result = run(*command, f"--offload-{side}-only", "-S", "-o-", both_sides)
        assert (result.returncode, result.stderr) == (0, b"")
        assert b"probe" in result.stdout or b"kept" in result.stdout
        return result.stdout

    assert code("device", *flags("random")) == code("device")
    assert code("device", *flags()) == code("device")
    assert code("host", *flags("random")) != code("host")


def test_two_jobs_have_two_logs(compiler, flags, run, both_sides, tmp_path):
    needs_offloading(compiler)
    (logs := tmp_path / "logs").mkdir()
    variables = os.environ | {"COMPILER_OPT_LOG": str(logs)}
    words = "-O2", "-S", *OFFLOADS["hip"].split(), *flags(), both_sides
    run(compiler.clang.path, *words, env=variables, check=True)
    found = [
        (log.summary["device"], len(functions))
        for log, functions in compiling.logs(logs)
    ]
    assert sorted(found) == [(False, 1), (True, 0)]


def test_a_trace_has_only_the_hosts_code_and_says_so(
    compiler, collect, both_sides, capsys
):
    needs_offloading(compiler)
    entry = {
        "directory": str(both_sides.parent),
        "file": both_sides.name,
        "command": f"clang -O2 {OFFLOADS['openmp']} -c {both_sides.name}",
    }
    database = compiling.put(both_sides.with_name("compile_commands.json"), [entry])
    [example] = collect(database)
    assert not compiling.text(example, "target").startswith("aarch64")
    assert "1 job(s) for an offload device" in capsys.readouterr().out


def test_a_policys_flag_in_a_database_is_left_out(collect, flags, tmp_path):
    def trace(*words):
        arguments = ["clang", "-O2", *words, "-c", str(compiling.PRESSURE)]
        entry = {"directory": "/", "file": arguments[-1], "arguments": arguments}
        return collect(compiling.put(tmp_path / "compile_commands.json", [entry]))

    assert trace(*flags("random")) == trace()


def test_embedded_bitcode_is_warned_of(compiler, flags, run):
    command = compiler.clang.path, "-O2", *flags(), "-c", compiling.PRESSURE
    result = run(*command, "-fembed-bitcode")
    assert result.returncode == 0
    [line] = result.stderr.decode().splitlines()
    assert line.startswith("warning: compiler-opt") and "not applied" in line
    assert run(*command, "-Xclang", "-fembed-bitcode=all", check=True).stderr == b""


def test_a_compile_without_the_plugin_is_not_taken_for_the_policys(compiler, tmp_path):
    dropping = compiling.script(
        tmp_path / "clang",
        "for word; do shift\n"
        '  case "$word" in -f*plugin=*) ;; *) set -- "$@" "$word" ;; esac\n'
        f'done\nexec {shlex.quote(compiler.clang.path)} "$@"',
    )
    clang = dataclasses.replace(compiler.clang, path=str(dropping))
    with_policy = compiling.with_policy(compiler, "random")
    with pytest.raises(module.ModuleError, match="without calling the plugin"):
        compiling.build(dataclasses.replace(with_policy, clang=clang), tmp_path / "out")


def test_the_new_pass_manager_would_fail_to_assemble(
    compiler, flags, run, pytestconfig
):
    """Clang does not use it for code generation yet, and llc only in part."""
    if pytestconfig.getoption("sanitize"):
        pytest.skip("llc does not run under the sanitizer.")
    if compiler.clang.version < (22,):
        pytest.skip("Before LLVM 22, a plugin is not told that code generation starts.")
    words = "-O2", "-S", "-emit-llvm", plugin.PROBE, "-o", "a.ll"
    run(compiler.clang.path, *words, check=True)
    loading = f"--load-pass-plugin={flags()[0].removeprefix(plugin.FLAG)}"
    llc = compiler.clang.tool("llc"), loading, "-stop-after=finalize-isel", "-o=-"
    tripwire = b"code generation did not call the plugin"
    assert tripwire in run(*llc, "-enable-new-pm", "a.ll", check=True).stdout
    assert tripwire not in run(*llc, "a.ll", check=True).stdout
