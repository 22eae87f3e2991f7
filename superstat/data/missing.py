"""The argument `missing=`, and the stop at a code that it does not name."""

import math
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np

from superstat.data.codes import as_written, likely_codes, marked, spikes
from superstat.data.columns import counted
from superstat.data.parts import Parts
from superstat.data.tally import Tally
from superstat.errors import InputError

MissingArgument = float | str | Sequence[float | str] | None
_NONE = '"none"'


class Missing(NamedTuple):
    codes: tuple[float, ...] = ()
    may_be_others: bool = True

    @classmethod
    def of(cls, missing: MissingArgument) -> "Missing":
        entries = np.ravel(np.array([] if missing is None else missing, object)).tolist()
        words = [x for x in entries if isinstance(x, str) and x.lower() == "none"]
        numbers = [float(x) for x in entries if isinstance(x, Real) and not isinstance(x, bool)]
        if len(words) + len(numbers) < len(entries) or any(map(math.isinf, numbers)):
            raise InputError(
                'missing must be a finite number that means no value, "none", or a list of those. '
                f"It is {missing!r}."
            )
        return cls(tuple(numbers), not words)

    @property
    def entries(self) -> list[float | str]:
        """An argument that gives this again."""
        return [*self.codes, *([] if self.may_be_others else ["none"])]

    def applied(self, column: np.ndarray, name: str = "values") -> np.ndarray:
        """With NaN for the codes. It stops at any other value that looks like one."""
        column = marked(column, self.codes)
        if self.may_be_others:
            found = likely_codes(Tally.of(column), suspects=spikes(column))
            self.refuse(found, Parts([column]), name)
        return column

    def refuse(
        self, found: list[float], columns: Parts, name: str = "values", advice: str = ""
    ) -> None:
        """Stop at the codes that were `found` in these parts of a column."""
        if not found:
            return
        _, count, first = columns.reduced(partial(_Places.of, found[0]), _Places.merged)
        code, *others = map(as_written, found)
        given = [*map(as_written, self.codes)]
        too = f" So {'does' if len(others) == 1 else 'do'} {', '.join(others)}." if others else ""
        raise InputError(
            f"{code} looks like a code for a missing value. It comes {counted(count, 'time')} "
            f"(first: {name}[{first}]).{too} If it is one, pass {_option([*given, code, *others])}"
            f"; if it is a true value, pass {_option([*given, _NONE])}.{advice}"
        )


def _option(entries: list[str]) -> str:
    return f"missing={entries[0]}" if len(entries) == 1 else f"missing=[{', '.join(entries)}]"


class _Places(NamedTuple):
    length: int
    copies: int
    first: int

    @classmethod
    def of(cls, code: float, column: np.ndarray) -> "_Places":
        found = column == code
        return cls(len(column), int(found.sum()), int(found.argmax()) if found.any() else 0)

    def merged(self, other: "_Places") -> "_Places":
        first = self.first if self.copies else self.length + other.first
        return _Places(self.length + other.length, self.copies + other.copies, first)
