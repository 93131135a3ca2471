"""Times all that is done to traces before the first step, beside an earlier release.

    mkdir runs/release && git archive f2be2d6 | tar -xC runs/release
    python -m benchmarks.preparation_speed --release=runs/release --trace=corpus/train

That is checking, counting and writing shards, with reference.gin's streaks, and with
the start of any further processes. The two take turns.
"""

import json
import pathlib

from absl import flags

from benchmarks import measuring
from scripts import launching

_RELEASE = flags.DEFINE_string("release", None, "Its checkout.", required=True)
_TRACE = flags.DEFINE_string("trace", "corpus/train", "Of decisions alone.")
_ROUNDS = flags.DEFINE_integer("rounds", 1, "How often each is timed.", 1)

# It uses only what release 0.3 has too.
_MEASURED = """
import json, sys, time
from compiler_opt.cli import shared
shared.start_tensorflow()
from compiler_opt.data import selection, settings, shards, statistics, streaks
from compiler_opt.data import vocabulary_builder
from compiler_opt.trace import index

Format = getattr(streaks, "streak_format", streaks).Format
start = time.perf_counter()
entries = index.build([sys.argv[1]])
schema = selection.choose_schema(entries, settings.DataSettings())
counted = statistics.Statistics(entries, schema)
vocabulary = vocabulary_builder.VocabularyBuilder().build(counted)
shards.Shards(entries, Format(vocabulary, 8, 1, True, (), True), 16).prepare()
print(json.dumps([index.count_decisions(entries), time.perf_counter() - start]))
"""


def main(_: list[str]) -> None:
    packages = {"the release": pathlib.Path(_RELEASE.value), "this": pathlib.Path()}
    seconds = dict.fromkeys(packages, 0.0)
    for name in [*packages] * _ROUNDS.value:
        folder = packages[name].absolute()
        output, _memory = measuring.python(
            "-c", _MEASURED, _TRACE.value, package=folder
        )
        decisions, taken = json.loads(output)
        seconds[name] += taken
        print(
            f"{name}: {taken:.1f} s, {decisions / taken:,.0f} decisions a second",
            flush=True,
        )
    print(f"This is {seconds['the release'] / seconds['this']:.2f} times as fast.")


if __name__ == "__main__":
    launching.run(main)
