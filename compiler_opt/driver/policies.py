"""Turns what --policy_path names into a bundle, which a compiler runs by itself."""

import dataclasses
import logging
import pathlib
import typing

from compiler_opt.base import errors, hashing
from compiler_opt.llvm import bundle, toolchain
from compiler_opt.runtime import export_files, litert_library, policy_files

if typing.TYPE_CHECKING:  # It imports NumPy, which `cc` can do without.
    from compiler_opt.llvm import compiler as compiler_lib

# The heuristic makes a function's later decisions. A decision costs about as much
# with a policy as a statement does to compile, and a huge function makes several for
# each statement. docs/building.md states this limit.
MAX_DECISIONS = 4096

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Policy:
    """A policy's files, or with none, a random choice among the legal columns."""

    saved: policy_files.SavedPolicy | None

    @property
    def identity(self) -> str:
        """Is the same on any machine. Traces and scores hold it."""
        if not self.saved:
            return policy_files.RANDOM
        return hashing.name(self.saved.checksums)[:16]

    def install(self, clang: toolchain.Clang, plugin: pathlib.Path) -> bundle.Bundle:
        """Returns its bundle in the cache, making that if need be."""
        made = bundle.cached(self._source(clang), clang, plugin)
        if operations := made.manifest.get("random_operations"):
            _log.warning(
                "%s samples its decisions (it has %s), so the same source gives "
                "different objects from build to build. For repeatable builds, use a "
                "greedy policy, such as ml-compiler-opt's saved_policy.",
                made.name,
                ", ".join(operations),
            )
        return made

    def applied_by(
        self, compiler: "compiler_lib.Compiler", folder: pathlib.Path | None = None
    ) -> "compiler_lib.Compiler":
        """Returns the compiler with this policy.

        Give a `folder` for the bundle if the policy is soon replaced, so that it does
        not fill the cache.
        """
        clang, plugin = compiler.clang, compiler.plugin
        assert plugin
        if folder:
            made = bundle.write(folder, self._source(clang), clang, plugin)
        else:
            made = self.install(clang, plugin)
        return dataclasses.replace(compiler, policy=made)

    def _source(self, clang: toolchain.Clang) -> bundle.Source:
        if not (saved := self.saved):
            contents = bundle.Contents("", {}, {"random": True})
            return bundle.Source(self.identity, self.identity, lambda: contents)
        library = litert_library.find()
        key = saved.checksums, saved.numbering.target, library.version, MAX_DECISIONS
        return bundle.Source(
            str(saved.folder), key, lambda: _contents(saved, library, clang)
        )


def load(policy_path: str) -> Policy:
    if policy_path == policy_files.RANDOM:
        return Policy(None)
    saved = policy_files.named(policy_path)
    litert_library.find()  # Before any build starts, and before the plugin's.
    return Policy(saved)


def _contents(
    saved: policy_files.SavedPolicy,
    library: litert_library.Library,
    clang: toolchain.Clang,
) -> bundle.Contents:
    """Returns the files and the settings that ModelRunner.h and Encoder.h read."""
    from compiler_opt.runtime import tflite  # It is slow to import, and seldom needed.

    model = tflite.read(saved.folder / export_files.MODEL)
    if missing := set(saved.outputs.values()) - tflite.output_names(model):
        raise errors.UserError(
            f"{saved.folder / export_files.OUTPUT_SPEC} names {min(missing)}, which is "
            "not an output of the model. Correct it."
        )
    files = {library.path.name: library.path.read_bytes(), "policy.tflite": model}
    settings = {
        "random": False,
        "max_decisions": MAX_DECISIONS,
        "outputs": saved.outputs,
        "random_operations": tflite.random_operations(model),
    }
    target = saved.numbering.target
    if encoder := saved.encoder:
        target = target or encoder.numbering.target
        files["encoder.tflite"] = tflite.read(
            encoder.folder / export_files.COLUMNS_MODEL
        )
        files |= _opcode_names(encoder, clang)
        settings["encoder"] = {
            "encoding_size": encoder.encoding_size,
            "max_instructions": encoder.max_instructions,
        }
    return bundle.Contents(target, files, settings)


def _opcode_names(
    encoder: export_files.Export, clang: toolchain.Clang
) -> dict[str, bytes]:
    """Returns the table that the plugin bisects, if the encoder has names."""
    if encoder.numbering.has_names:
        rows = sorted((name.encode(), n) for name, n in encoder.opcode_numbers.items())
        return {"opcodes.txt": b"".join(b"%s %d\n" % row for row in rows)}
    if toolchain.numbers(encoder.numbering.llvm_version) != clang.version:
        raise errors.UserError(
            f"{encoder.folder} is for the opcode numbers of {encoder.numbering}, which "
            f"{clang.path} does not have, and it has no names to match them by. Train "
            "it on traces with opcode names, as generate_default_trace's have."
        )
    return {}
