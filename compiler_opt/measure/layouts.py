"""Links a finished build again, with its functions in other places.

Where code lies can change a program's time by more than its instructions do. A time
that is taken over many layouts does not depend on the luck of one.
"""

import contextlib
import os
import pathlib
import shlex
import shutil
import uuid
from collections.abc import Iterator

from compiler_opt.measure import links, workspace

_LAYOUTS_A_SERIES = 2**20
# What GNU's linkers let pass, since the build may be used to them.
_LENIENT = ("--undefined-version", "--allow-shlib-undefined", "--no-fatal-warnings")


class LayoutError(Exception):
    """Says why a build cannot be laid out anew."""


class Layouts:
    """Those of one build. Making it runs the workload, and may raise LayoutError.

    Another `series` has other layouts of the same build.
    """

    def __init__(
        self, space: workspace.Workspace, variant: workspace.Variant, series: int = 0
    ) -> None:
        if links.LLD not in space.linkers:
            major = space.clang.version[0]
            raise LayoutError(f"that takes lld, which Debian has as lld-{major}")
        self._space, self._variant, self._series = space, variant, series
        (folder := space.folder / uuid.uuid4().hex).mkdir()
        self._folder = folder
        # A build may have hundreds of programs, of which the workload reads one.
        space.bring(variant)
        (witness := folder / "witness").write_text("-")
        for path in (witness, *variant.links):
            os.utime(path, (0, path.stat().st_mtime))
        witness.read_text()
        self._printed = space.run(variant).printed
        self._links = {
            path: link
            for path, link in variant.links.items()
            if path.stat().st_atime or not witness.stat().st_atime
        }
        if not self._links:
            raise LayoutError(
                "--run executes no program or library as $CC or $CXX linked it"
            )

    def run(self, number: int) -> float:
        """Returns the workload's CPU seconds in the layout with that number."""
        self._space.bring(self._variant)
        with self._in_place(self._linked(number)):
            seconds = self._space.commands.run_timeout
            done = self._space.run_under([], self._variant, seconds)
        if done.result.status or done.printed != self._printed:
            raise LayoutError(
                "--run fails, or prints something else, in another layout"
            )
        return done.result.cpu_seconds

    def _linked(self, number: int) -> pathlib.Path:
        folder = self._folder / str(number)
        if not folder.exists():
            for old in self._folder.glob("[0-9]*"):  # A timing never goes back.
                shutil.rmtree(old)
            folder.mkdir()
            seed = 1 + number + self._series * _LAYOUTS_A_SERIES
            for place, link in enumerate(self._links.values()):
                self._link(link, seed, folder / str(place))
        return folder

    def _link(self, link: links.Link, seed: int, output: pathlib.Path) -> None:
        words = [*link.arguments, *_LENIENT, "-o", str(output)]
        words += [f"--shuffle-sections=.text*={seed}"]
        words += [f"--randomize-section-padding={seed}"]
        words += [f"--thinlto-cache-dir={self._folder / 'cache'}"]
        (listing := self._folder / "arguments").write_bytes(
            os.fsencode(shlex.join(words))
        )
        space, directory = self._space, pathlib.Path(link.directory)
        if not directory.is_dir():
            raise LayoutError(
                f"the build removes the folder where it links {link.output}"
            )
        command = [space.linkers[links.LLD], f"@{listing}"]
        result = space.children.run(
            command, space.commands.build_timeout, {}, directory
        )
        if result.status:
            said = result.output.strip().partition("\n")[0]
            name = os.path.basename(link.output)
            raise LayoutError(f"lld cannot link {name} again ({said})")

    @contextlib.contextmanager
    def _in_place(self, folder: pathlib.Path) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for place, path in enumerate(self._links):
                aside = path.rename(folder / f"{place}.aside")
                stack.callback(aside.replace, path)
                path.hardlink_to(folder / str(place))
            yield
