"""A bundle: a folder with all that a compiler needs to apply a policy by itself.

    compiler-opt-policy     What the flags name. Built from Loader.cpp.
    plugin.so               The plugin, which the loader checks and then loads.
    manifest                A line with the XXH3 of the rest, which is a JSON object:
                            the policy's settings, and each file's `checksums`.

policies.py adds the policy's own files and settings, and Bundle.h reads them.
A bundle is read only by the plugin in it, so there is no version.
"""

import contextlib
import dataclasses
import json
import os
import pathlib
import shutil
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import xxhash

from compiler_opt.base import errors, files, hashing, processes
from compiler_opt.clang import plugin as plugin_lib
from compiler_opt.clang import plugin_cache, toolchain
from compiler_opt.schema import numberings

# Meson 1.0 takes any flag that ends in .so for a library.
LOADER = "compiler-opt-policy"
# The kind of one that has no policy, and takes LLVM's options for one.
KIT = "development"

_PLUGIN = "plugin.so"
_MANIFEST = "manifest"
_LINK_SECONDS = 60


@dataclasses.dataclass(frozen=True)
class Source:
    """A policy, before it is read.

    Attributes:
        name: What messages call it.
        key: Plain values that change whenever its contents do.
        read: Returns its files and its settings, or raises UserError.
    """

    name: str
    key: object
    read: Callable[[], tuple[Mapping[str, bytes], Mapping[str, Any]]]


@dataclasses.dataclass(frozen=True)
class Bundle:
    """A bundle that is whole. `name` is what messages call its policy."""

    folder: pathlib.Path
    name: str
    manifest: Mapping[str, Any]

    @property
    def loader(self) -> pathlib.Path:
        return self.folder / LOADER

    def renewed(self, folder: pathlib.Path) -> "Bundle":
        """Returns a copy that no cache has seen, if none has seen the folder's name."""
        shutil.copytree(self.folder, folder)
        (folder / LOADER).write_bytes(_sealed(self.loader.read_bytes(), folder.name))
        return dataclasses.replace(self, folder=folder)

    def policy(self) -> tuple[dict[str, bytes], dict[str, Any]]:
        """Returns the files and the settings that its `Source` gave."""
        settings = dict(self.manifest)
        names = settings.pop("checksums").keys() - {_PLUGIN, LOADER}
        return {name: (self.folder / name).read_bytes() for name in names}, settings

    def linker_flags(self) -> list[str]:
        words = [f"--load-pass-plugin={self.loader}"]
        # lld's ThinLTO cache tells builds apart by their -mllvm options, and not by
        # their plugins. LLVM reads this one only for a runner that we replace.
        words += [
            f"--mllvm=-regalloc-evict-interactive-channel-base={self.folder.name}"
        ]
        flags = ["-fuse-ld=lld"]
        for word in words:
            flags += ["-Xlinker", word] if "," in word else [f"-Wl,{word}"]
        return flags

    def check_output(self, result: processes.Result) -> None:
        """Raises UserError if the plugin refused the policy in a compilation."""
        plugin_lib.check_output(result, f"{self.folder} ", f"{self.name} ")


def is_loader(word: str) -> bool:
    """Tells whether an argument names a bundle."""
    return word.endswith(f"/{LOADER}")


def without_flags(words: Sequence[str]) -> list[str]:
    """Returns a compiler's arguments without those that load any bundle."""
    kept: list[str] = []
    for word in words:
        if not is_loader(word):
            kept.append(word)
        elif kept[-1:] == ["-load"]:
            kept.pop()
    return kept


def cached(source: Source, clang: toolchain.Clang, plugin: pathlib.Path) -> Bundle:
    """Returns the policy's bundle in the cache. One that is damaged is made again."""
    key = _key(source, plugin)
    folder = plugin_cache.folder() / "policies" / key
    # First without the lock, for which all the compilers of a build would queue.
    if found := _open(folder, source.name):
        return found
    with plugin_cache.making(folder):
        return _open(folder, source.name) or write(folder, source, clang, plugin)


def write(
    folder: pathlib.Path, source: Source, clang: toolchain.Clang, plugin: pathlib.Path
) -> Bundle:
    """Makes a bundle, which appears only once its policy has decided in `clang`."""
    contents, settings = source.read()
    parts = {
        **contents,
        _PLUGIN: plugin.read_bytes(),
        LOADER: _sealed(_loader(clang, plugin), _key(source, plugin)),
    }
    checksums = {name: xxhash.xxh3_64_hexdigest(b) for name, b in parts.items()}
    manifest = {"target": "", **settings, "checksums": checksums}
    text = json.dumps(manifest, indent=2).encode()
    parts[_MANIFEST] = xxhash.xxh3_64_hexdigest(text).encode() + b"\n" + text
    with files.replacing(folder.absolute()) as temporary:
        temporary.mkdir()
        for name, content in parts.items():
            (temporary / name).write_bytes(content)
        _check_compiler(Bundle(temporary, source.name, manifest), clang)
    return Bundle(folder.absolute(), source.name, manifest)


def check_linker(bundle: Bundle, clang: toolchain.Clang) -> None:
    """Fails unless the policy decides in a small link with its linker flags."""
    with files.scratch() as scratch:
        (logs := scratch / "logs").mkdir()
        command = [clang.path, "--driver-mode=gcc", "-w", *_target_flags(bundle)]
        command += ["-O2", "-flto", "-fPIC", "-shared", "-nostdlib"]
        command += [*bundle.linker_flags(), "-x", "c", plugin_lib.PROBE]
        result = processes.run(
            [*command, "-o", str(scratch / "probe.so")],
            _LINK_SECONDS,
            {plugin_lib.LOG_VARIABLE: str(logs), "TMPDIR": str(scratch)},
        )
        try:
            plugin_lib.check_decided(logs, result)
        except plugin_cache.ProbeError as error:
            major = clang.version[0]
            raise errors.UserError(
                f"{clang.path} cannot link with a policy, which takes the lld of its "
                f"own LLVM. On Debian: sudo apt-get install lld-{major}; with "
                f"conda-forge, install lld={major}. It said:{result.excerpt()}"
            ) from error


def _key(source: Source, plugin: pathlib.Path) -> str:
    # The plugin's name is a hash of the compiler's identity and of all the C++.
    parts = source.key, plugin.name, xxhash.xxh3_128_hexdigest(plugin.read_bytes())
    return hashing.name(parts)


def _open(folder: pathlib.Path, name: str) -> Bundle | None:
    """Returns the bundle if every file is as it was written."""
    with contextlib.suppress(OSError):
        checksum, _, text = (folder / _MANIFEST).read_bytes().partition(b"\n")
        if checksum != xxhash.xxh3_64_hexdigest(text).encode():
            return None
        manifest = json.loads(text)
        if all(
            xxhash.xxh3_64_hexdigest((folder / file).read_bytes()) == expected
            for file, expected in manifest["checksums"].items()
        ):
            return Bundle(folder, name, manifest)
    return None


def _loader(clang: toolchain.Clang, plugin: pathlib.Path) -> bytes:
    def check(loader: pathlib.Path) -> None:
        # With no plugin beside it, a working loader says just that.
        try:
            result = plugin_cache.probe(clang, [f"{plugin_lib.FLAG}{loader}"], {})
        except plugin_cache.ProbeError as error:
            if f"{_PLUGIN} is damaged or missing" in error.result.output:
                return
            raise
        raise plugin_cache.ProbeError(result)

    checksum = xxhash.xxh3_64_hexdigest(plugin.read_bytes())
    flags = f"-DPLUGIN_CHECKSUM=0x{checksum}", "-Wl,-z,lazy"
    return plugin_cache.checked(clang, "Loader", check, flags).read_bytes()


def _sealed(library: bytes, key: str) -> bytes:
    """Ends an ELF file with a key, and then with its program headers.

    The key is for compiler caches that hash a plugin's content and not its path.
    With the headers last, a file that is cut short fails to load. Otherwise it would
    load, and crash the compiler.
    """
    place, entries = 32, 54  # Of e_phoff, and of e_phentsize and e_phnum.
    (start,) = struct.unpack_from("=Q", library, place)
    size, count = struct.unpack_from("=HH", library, entries)
    sealed = bytearray(library + key.encode())
    sealed += bytes(-len(sealed) % 8)
    struct.pack_into("=Q", sealed, place, len(sealed))
    return bytes(sealed + library[start : start + size * count])


def _target_flags(bundle: Bundle) -> list[str]:
    """A probe is for the policy's own architecture, as the real builds will be."""
    architecture = numberings.architecture(bundle.manifest["target"])
    return [f"--target={architecture}-linux-gnu"] if architecture else []


def _check_compiler(bundle: Bundle, clang: toolchain.Clang) -> None:
    try:
        words = plugin_lib.flags(clang, bundle.loader)
        variables = {}
        if bundle.manifest["kind"] == KIT:  # With a log, it runs the encoder too.
            words += ["-mllvm", "-regalloc-enable-advisor=development"]
            words += ["-mllvm", f"-regalloc-training-log={os.devnull}"]
            variables[plugin_lib.KIT_VARIABLE] = str(os.getpid())
        plugin_lib.probe(clang, [*words, *_target_flags(bundle)], variables)
    except plugin_cache.ProbeError as error:
        bundle.check_output(error.result)
        raise errors.UserError(
            f"{clang.path} cannot compile a small function with {bundle.name}. Check "
            f"that it has the policy's target. It said:{error.result.excerpt()}"
        ) from error
