import json

import pytest

from compiler_opt.base import errors
from compiler_opt.training import tf_config

A, B = "127.0.0.1:1", "[::1]:2"
FIRST = {"type": "worker", "index": 0}


@pytest.fixture
def read(monkeypatch):
    def run(value):
        monkeypatch.setenv(
            "TF_CONFIG", value if isinstance(value, str) else json.dumps(value)
        )
        return tf_config.read()

    return run


def test_the_chief_comes_first(read):
    both = read({"cluster": {"worker": [A], "chief": [B]}, "task": FIRST})
    assert (both.addresses, both.number) == ([B, A], 1)
    assert read({"cluster": {"worker": [A, B]}, "task": FIRST}).is_chief
    assert read("") == read({}) == tf_config.Workers()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("{", "Expecting"),
        ([], "malformed"),
        ({"cluster": {"worker": [A, B]}}, "lacks 'task'"),
        ({"cluster": {"worker": [A], "ps": [B]}, "task": FIRST}, "the job 'ps'"),
        ({"cluster": {"worker": [A, A]}, "task": FIRST}, "one address twice"),
        ({"cluster": {"worker": [A, "127.0.0.1"]}, "task": FIRST}, "not host:port"),
        ({"cluster": {"worker": [A]}, "task": FIRST | {"index": 1}}, "no worker 1"),
    ],
)
def test_a_malformed_value(read, value, message):
    with pytest.raises(errors.UserError, match=f"TF_CONFIG is .*{message}"):
        read(value)
