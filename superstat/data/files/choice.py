"""What the user asked to be read."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from superstat.data.files.cells import Format
from superstat.data.files.times import UNITS
from superstat.errors import InputError


@dataclass(frozen=True)
class Selection:
    """The fields are the options of the command line."""

    column: str | None = None
    missing: Sequence[str] = ()
    where: str | None = None
    diff: int | None = None
    log_returns: bool = False
    waiting_times: bool = False
    unit: str = "hours"
    time: str | None = None
    time_format: str | None = None
    cluster: str | None = None
    by: str | None = None
    keep_gaps: bool = False  # For a series, whose values must be evenly spaced.
    form: Format = field(default_factory=Format)

    def __post_init__(self) -> None:
        if (self.diff is not None) + self.log_returns + self.waiting_times > 1:
            raise InputError("Give only one of --diff, --log-returns and --waiting-times.")
        if self.unit not in UNITS:
            raise InputError(f"--unit must be one of {', '.join(UNITS)}.")
        if self.form.decimal not in (None, ".", ","):
            raise InputError("--decimal must be a point or a comma.")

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
