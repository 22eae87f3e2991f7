"""The library's notes and errors, with the command's options in place of its keywords."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from superstat.errors import InputError

_KEYWORDS = (
    "local|xmin|xmax|resolution|rounding|cluster|families|trend|period|window|floor|ceiling|"
    "dynamics"
)


def with_options(text: str, are_differences: bool) -> str:
    """`are_differences` says that the library's values are not those of the file."""
    missing = "--missing-diff" if are_differences else "--missing"

    def repeated(found: re.Match[str]) -> str:
        words = (found[1] or found[2]).replace('"', "").split(", ")
        return " ".join(f"{'--missing' if word == 'none' else missing} {word}" for word in words)

    text = re.sub(r'missing=(?:\[(.*?)\]|("none"|[-\w.+]*\w))', repeated, text)
    text = re.sub(rf'\b({_KEYWORDS})="?([-\w.+]*\w)"?', r"--\1 \2", text)
    text = re.sub(rf"\b({_KEYWORDS}|censored)=(?![\w\[])", r"--\1", text)
    text = re.sub(r"x\[::(\w+)\]", r"--every \1", text)
    text = re.sub(r"\bx\[(\d+)\]", r"step \1", text)
    text = text.replace("drop_wild=False", "--keep-wild").replace("out window", "out --window")
    return text.replace("set xm", "set --xm").replace("drop_stuck=False", "--missing none")


@contextmanager
def in_terms_of_options(are_differences: bool) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(with_options(str(error), are_differences)) from error
