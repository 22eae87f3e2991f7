"""Finding what a user names, among columns or among a file's tables."""

import unicodedata
from collections.abc import Mapping, Sequence

from superstat.data.files.cells import listed
from superstat.errors import InputError


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def places_of(wanted: str, names: Sequence[str]) -> list[int]:
    """Of that very name; or else of it in any letter case."""
    exact = [i for i, name in enumerate(names) if name == wanted]
    return exact or [i for i, name in enumerate(names) if name and _folded(name) == _folded(wanted)]


def pick_table(
    columns: Mapping[str, Sequence[str]], sheet: str | None, wanted: str | None, kind: str
) -> str:
    """`columns` has the names in each table. Without `sheet`, only one may have the wanted one."""
    names = list(columns)
    if not names:
        raise InputError("It holds no table of numbers.")
    if sheet is not None:
        found = [names[i] for i in places_of(sheet, names)]
    else:
        found = [name for name in names if wanted and places_of(wanted, columns[name])] or names
    if len(found) != 1:
        shown = listed(list(map(repr, found or names)))
        raise InputError(f"Pick one of its {kind} with --sheet. Those with numbers are {shown}.")
    return found[0]
