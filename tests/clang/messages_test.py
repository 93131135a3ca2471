import io

import hypothesis
import pytest
from hypothesis import strategies

from compiler_opt.base import processes
from compiler_opt.clang import messages
from compiler_opt.corpus import loading
from tests import compiling


@pytest.fixture(scope="module")
def log(compiler, tmp_path_factory):
    [module] = loading.load(compiling.PRESSURE).modules
    done = compiler.compile(
        module, tmp_path_factory.mktemp("log"), processes.Processes(), log="decisions"
    )
    return done.logs[0].read_bytes()


def read(data):
    return [
        (f.name, f.results, f.numbering, {n: v.tobytes() for n, v in f.lists.items()})
        for f in messages.Log(io.BytesIO(data))
    ]


@hypothesis.settings(max_examples=300)
@hypothesis.given(
    place=strategies.integers(-200, 3000) | strategies.integers(0, 10**6),
    removed=strategies.sampled_from([0, 1, 2, 10**9]),
    junk=strategies.binary(max_size=3),
)
@pytest.mark.slow
def test_a_changed_or_cut_log_is_refused_before_any_function(log, place, removed, junk):
    place %= len(log)
    changed = log[:place] + junk + log[place + removed :]
    if changed == log:
        assert read(changed)
    else:
        with pytest.raises(messages.DamagedLogError):
            next(iter(messages.Log(io.BytesIO(changed))))
