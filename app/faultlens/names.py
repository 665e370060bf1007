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
