"""Tables as text, CSV and LaTeX. A user's names stay text in each."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import pandas as pd

from superstat.errors import InputError
from superstat.report.files import replacing
from superstat.report.formatting import flattened, formatted
from superstat.result import Result

_MOST_LATEX_ROWS = 2000
# What a spreadsheet would take for the start of a formula.
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_LATEX = str.maketrans(
    {char: rf"\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*-`"}  # After \\ or each other, these are syntax.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': "{''}"}
    | {"β": r"$\beta$", "χ": r"$\chi$", "μ": r"$\mu$", "−": "$-$", "≥": r"$\geq$", "≤": r"$\leq$"}
    | dict.fromkeys(map(chr, range(32)), " ")
)


def as_text(table: pd.DataFrame) -> str:
    names, rows, _ = formatted(table)
    return pd.DataFrame(rows, columns=names).to_string(index=False)


def _latex_number(text: str) -> str:
    text = re.sub(r"e([-+]\d+)", lambda power: rf"\times 10^{{{int(power[1])}}}", text)
    return "${}$".format(text.replace("inf", r"\infty")) if text else ""


def as_latex(table: pd.DataFrame) -> str:
    """A tabular that needs no package."""
    names, rows, is_numeric = formatted(table)

    def line(cells: Sequence[str], numeric: list[bool]) -> str:
        texts = (
            _latex_number(cell) if is_number else cell.translate(_LATEX)
            for cell, is_number in zip(cells, numeric, strict=True)
        )
        return " & ".join(texts) + r" \\"

    alignment = "".join("r" if is_number else "l" for is_number in is_numeric)
    lines = [
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\hline",
        line(names, [False] * len(names)),
        r"\hline",
        *(line(row, is_numeric) for row in rows),
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _no_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell)
    return f"'{cell}" if is_formula and not re.fullmatch(r"-\d+(\.\d+)?", str(cell)) else cell


def _as_csv(table: pd.DataFrame) -> bytes:
    flat = flattened(table).apply(lambda c: c if c.dtype.kind in "biufmM" else c.map(_no_formula))
    text = flat.rename(columns=_no_formula).to_csv(index=False, lineterminator="\r\n")
    # Excel takes a file for UTF-8 only if it has a byte-order mark.
    return text.encode("utf-8-sig", "replace")


def _write(tables: dict[Path, pd.DataFrame]) -> list[Path]:
    """All or none, so that a failure leaves no mixture of two results' tables."""
    with ExitStack() as drafts:
        for path, table in tables.items():
            draft = drafts.enter_context(replacing(path))
            if path.suffix.lower() == ".tex":
                draft.write_text(as_latex(table), "utf-8", errors="replace")
            else:
                draft.write_bytes(_as_csv(table))
    return list(tables)


def export(what: pd.DataFrame | Result, path: str | Path) -> list[Path]:
    """Write a table to a .csv or .tex file, or a result's tables to a folder in both forms.

    CSV keeps every digit, and LaTeX those that matter. In a folder, a table of more than 2,000 rows
    gets no LaTeX. The result lists the files.
    """
    path = Path(path).expanduser()
    is_file = path.suffix.lower() in (".csv", ".tex")
    if isinstance(what, pd.DataFrame) and is_file:
        return _write({path: what})
    if not isinstance(what, Result) or is_file:
        raise InputError(
            "export takes a table and a name that ends in .csv or .tex, or a result and a folder. "
            f"It got a {type(what).__name__} and {path}. A result's tables are in its .tables()."
        )
    tables = {
        path / f"{name}{suffix}": table
        for name, table in what.tables().items()
        for suffix in ((".csv", ".tex") if len(table) <= _MOST_LATEX_ROWS else (".csv",))
    }
    path.mkdir(parents=True, exist_ok=True)
    return _write(tables)
