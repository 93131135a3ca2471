import shlex

import pytest

from compiler_opt.clang import arguments, module


@pytest.mark.parametrize(
    "flags",
    [
        "-o a.o",
        "--output=a.o",
        "-MD -MP -MT a.o -MF a.d",
        "-MMD -MFa.d -MQa.o",
        "-MJ a.json",
        "-Wp,-MD,a.d",
        "-Wp,-MMD,a.d,-MT,a.o",
        "-Xpreprocessor -MD -Xpreprocessor a.d",
        "-Xclang -dependency-file -Xclang a.d",
        "-dependency-file a.d -MT a.o",
        "-split-dwarf-file a.dwo -split-dwarf-output a.dwo",
        "--serialize-diagnostics a.dia",
        "-save-temps=cwd -save-stats",
        "-Xclang -stats-file=a",
        "-fmodule-output=a.pcm",
    ],
)
def test_outputs_are_dropped(flags):
    given = shlex.split(f"-O2 {flags} a.c")
    assert arguments.without_outputs(given) == ["-O2", "a.c"]


def test_other_flags_stay():
    given = shlex.split("-DMD -Xclang -disable-llvm-passes -opt-record-format yaml -Os")
    assert arguments.without_outputs(given) == given
    assert arguments.without_outputs(["-Wp,-DA,-MD,a.d,-UB"]) == ["-Wp,-DA,-UB"]


def test_response_files_nest_and_quote(tmp_path):
    (tmp_path / "outer").write_bytes(b"-DA='x y'\r\n@inner -DC\n")
    (tmp_path / "inner").write_bytes(b'"-DB=\xff"')
    expanded = arguments.expand_response_files(["-c", "@outer"], tmp_path)
    assert list(expanded) == ["-c", "-DA=x y", "-DB=\udcff", "-DC"]


@pytest.mark.parametrize(
    ("content", "message"),
    [("@file", "includes itself"), ("@gone", "gone: No such file"), ("'", "quotation")],
)
def test_a_bad_response_file(tmp_path, content, message):
    (tmp_path / "file").write_text(content)
    with pytest.raises(module.ModuleError, match=message):
        list(arguments.expand_response_files(["@file"], tmp_path))
