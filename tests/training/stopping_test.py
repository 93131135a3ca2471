import signal

import pytest

from compiler_opt.training import stopping


def test_only_a_second_ctrl_c_a_while_later_interrupts(monkeypatch):
    request = stopping.StopRequest()
    request(signal.SIGINT, None)
    request(signal.SIGINT, None)
    monkeypatch.setattr(stopping, "_ECHO_SECONDS", -1)
    request(signal.SIGTERM, None)
    assert request.number == signal.SIGINT
    with pytest.raises(KeyboardInterrupt):
        request(signal.SIGINT, None)
