"""A model file: Python that defines `model`, and may define `data`, `exact` and `proposal`."""

import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import jax

from superstat.errors import InputError


class ModelFile(NamedTuple):
    model: Callable
    data: Mapping[str, object] | None
    exact: Any
    proposal: Any


@contextmanager
def open_model(path: Path) -> Iterator[ModelFile]:
    """The file's contents. While it is open, an error that arises in it is told with its line.

    The file runs in float64, so that arrays it makes keep their digits. What it prints goes to
    standard error, and it can import its neighbours, as a script can.
    """
    folder = str(path.resolve().parent)
    sys.path.append(folder)
    try:
        with jax.enable_x64(True), redirect_stdout(sys.stderr):
            names = runpy.run_path(str(path))
            if not callable(names.get("model")):
                raise InputError(f"{path} must define a function named `model`.")
            yield ModelFile(names["model"], *map(names.get, ModelFile._fields[1:]))
    except SyntaxError as error:
        raise InputError(f"{error.filename or path}, line {error.lineno}: {error.msg}") from error
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename == str(path)]
        if not own:
            raise
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise InputError(f"{path}, line {own[-1].lineno}: {kind}{error}") from error
    finally:
        sys.path.remove(folder)
