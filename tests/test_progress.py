"""When the progress bar appears, and that it leaves nothing behind."""

import io
import sys

import pytest

from superstat import progress


def written(monkeypatch, show, terminal, encoding="utf-8"):
    stream = io.TextIOWrapper(buffer := io.BytesIO(), encoding, newline="")
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    with progress.progress_bar("hmc", show) as report:
        report("finding a start", 0, 0)
        report("warm-up", 9, 10)
        report("sampling", 1, 3)
    stream.flush()
    return buffer.getvalue().decode(encoding)


@pytest.mark.parametrize(
    ("show", "terminal", "quiet_seconds", "appears"),
    [
        (True, False, 1e6, True),
        (False, True, 0, False),
        (None, True, 0, True),
        (None, True, 1e6, False),
        (None, False, 0, False),
    ],
)
def test_by_default_it_appears_late_and_only_in_a_terminal(
    show, terminal, quiet_seconds, appears, monkeypatch
):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
    assert bool(written(monkeypatch, show, terminal)) == appears


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "ascii"])
def test_it_shows_each_phase_in_any_encoding_and_is_then_wiped(encoding, monkeypatch):
    text = written(monkeypatch, True, True, encoding)
    assert "hmc: warm-up" in text
    assert "hmc: sampling:  33%" in text
    assert "\n" not in text
    assert not text.rstrip("\r").rpartition("\r")[2].strip()
