import io
import logging
import sys
import threading

import pytest

from forcebench.core import progress


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.written = lambda: is_terminal, threading.Event()

    def write(self, text):
        super().write(text)
        self.written.set()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_stage_is_logged_and_shown_on_a_terminal(monkeypatch, caplog, is_terminal):
    monkeypatch.setattr(sys, "stderr", screen := Screen(is_terminal))
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with caplog.at_level(logging.INFO, "forcebench"), progress.stage("tracing"):
        screen.written.wait(60 if is_terminal else 0.05)
    assert screen.getvalue() == "forcebench: tracing ...\n" * is_terminal
    assert [message.split()[:2] for message in caplog.messages] == [
        ["tracing", "..."],
        ["tracing", "took"],
    ]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_terminal_shows_the_share_that_is_done(monkeypatch, is_terminal):
    monkeypatch.setattr(sys, "stderr", screen := Screen(is_terminal))
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    assert list(progress.counted("rows", "abcd", 4)) == list("abcd")
    assert ("rows 50%" in screen.getvalue()) == is_terminal
