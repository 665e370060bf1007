"""When two spellings mean the same name."""

import re
import unicodedata

_GAPS = re.compile(r"[\s_]+")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))


def tidy(text: str) -> str:
    """The name as it is shown: composed, without invisible marks or stray spaces."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def key(text: str) -> str:
    """The name as it is compared: `Take up  Speed` is `take_up_speed`."""
    return _GAPS.sub("_", unicodedata.normalize("NFKC", tidy(text)).casefold())


def tidy_code(text: str) -> str:
    """A label or a level as it is shown. A spreadsheet may write the code 3 as 3.0."""
    text = tidy(text)
    whole, point, zeros = text.replace(",", ".").partition(".")
    return whole if point and whole.isdigit() and set(zeros) == {"0"} else text
