"""What the user asked to be read."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from superstat.data.files.cells import Format
from superstat.errors import InputError

UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400}


@dataclass(frozen=True)
class Selection:
    """The fields are the options of the command line."""

    column: str | None = None
    missing: Sequence[str] = ()
    where: str | None = None
    diff: int | None = None
    log_returns: bool = False
    waiting_times: bool = False
    unit: str | None = None
    time: str | Sequence[str] = ()
    step: str | None = None
    time_format: str | None = None
    cluster: str | None = None
    by: str | None = None
    censored: str | None = None
    xmin: float = -math.inf  # A code that the fit will cut off does no harm.
    xmax: float = math.inf
    limits: Sequence[float] = ()  # And those of the instrument are no codes.
    every: int = 1
    keep_gaps: bool = False  # For a series, whose values must be evenly spaced.
    form: Format = field(default_factory=Format)

    def __post_init__(self) -> None:
        if (self.diff is not None) + self.log_returns + self.waiting_times > 1:
            raise InputError("Give only one of --diff, --log-returns and --waiting-times.")
        if self.unit not in (None, *UNITS):
            raise InputError(f"--unit must be one of {', '.join(UNITS)}.")
        if self.form.decimal not in (None, ".", ","):
            raise InputError("--decimal must be a point or a comma.")
        if self.form.quote not in ('"', ""):
            raise InputError("--quote must be a double quote or none.")
        try:
            "".encode(self.form.encoding)
        except LookupError:
            raise InputError(
                f"Python has no text encoding {self.form.encoding!r}. Usual ones for --encoding "
                "are utf-8, cp1252, latin-1 and utf-16."
            ) from None

    @property
    def trusts_values(self) -> bool:
        """Whether the user said that what looks like a code or a total is a true value."""
        return "none" in (word.lower() for word in self.missing)

    @property
    def _time_names(self) -> list[str]:
        return [self.time] if isinstance(self.time, str) else list(self.time)

    @property
    def ignores_times(self) -> bool:
        return self._time_names == ["none"]

    @property
    def times(self) -> list[str]:
        return [] if self.ignores_times else self._time_names

    @property
    def codes(self) -> list[float]:
        found = []
        for word in self.missing:
            with suppress(ValueError):
                found.append(float(word.replace(",", ".")))
        return [code for code in found if np.isfinite(code)]

    @property
    def lag(self) -> int:
        return self.diff or int(self.log_returns)

    @property
    def takes_differences(self) -> bool:
        return bool(self.diff or self.waiting_times)

    @property
    def is_in_steps(self) -> bool:
        """Whether the order of the rows, and gaps between them, matter."""
        return bool(self.lag or self.keep_gaps) and not self.waiting_times
