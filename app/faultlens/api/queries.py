"""A query string to options."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, get_origin
from urllib.parse import parse_qs

from pydantic import ValidationError

from faultlens.errors import BadInputError, quote
from faultlens.tables.options import Options


def explain_validation(found: Iterable[Mapping[str, Any]]) -> str:
    sentences = []
    for error in list(found)[:5]:
        name, complaint = next((part for part in reversed(error["loc"]) if isinstance(part, str)), ""), error["msg"]
        value = "" if isinstance(error.get("input"), dict) else f" is {quote(error.get('input'))}"
        sentences.append(f"{quote(name)}{value}: " * bool(name) + f"{complaint.removeprefix('Value error, ')}.")
    return " ".join(sentences)


@lru_cache(maxsize=512)
def parse_options(kind: type[Options], query: bytes) -> Options:
    given: dict[str, Any] = parse_qs(query.decode(errors="replace"), keep_blank_values=True)
    for name, values in given.items():
        if name not in kind.model_fields:
            guess = get_close_matches(name[:100], kind.model_fields, n=1)
            advice = (
                f"Did you mean {guess[0]}?" if guess else f"The options are: {', '.join(kind.model_fields) or 'none'}."
            )
            raise BadInputError(f"Unknown option {quote(name)}. {advice}")
        if "" in values:
            raise BadInputError(f"The option {name} has no value. Give one, or leave it out.")
        if get_origin(kind.model_fields[name].annotation) is not tuple:
            if len(set(values)) > 1:
                raise BadInputError(f"The option {name} is given {len(values)} times. Give it once.")
            given[name] = values[0]
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        raise BadInputError(f"The option {explain_validation(error.errors())}") from None
