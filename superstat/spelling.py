"""Text for an output that lacks some of Unicode, as cp1252 and ASCII do."""

import codecs
import unicodedata

SPELL_OUT = "superstat.spell_out"  # For `errors=`, wherever Python encodes text.

_SIGNS = {
    **dict.fromkeys("−–—━─", "-"),
    **dict.fromkeys("·×", "*"),
    **dict.fromkeys("‘’′", "'"),
    **dict.fromkeys("“”", '"'),
    **{"≤": "<=", "≥": ">=", "≈": "~", "∝": "~", "±": "+/-", "→": "->", "←": "<-"},
    **{"⟨": "<", "⟩": ">", "²": "^2", "³": "^3", "⁴": "^4", "√": "sqrt", "∞": "inf"},
    **{"½": "1/2", "λ": "lambda"},  # Unicode's own name for it is "lamda".
}


def _spelled(char: str) -> str:
    if char in _SIGNS:
        return _SIGNS[char]
    match unicodedata.name(char, "").split():
        case ["GREEK", size, "LETTER", letter]:
            return letter.title() if size == "CAPITAL" else letter.lower()
    # An accent is dropped, and a subscript is raised. Escapes keep other labels apart.
    plain = unicodedata.normalize("NFKD", char).encode("ascii", "ignore")
    return (plain or char.encode("ascii", "backslashreplace")).decode()


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(map(_spelled, error.object[error.start : error.end])), error.end


codecs.register_error(SPELL_OUT, _spell_out)
