"""A query string to options."""

from functools import lru_cache
from typing import Any
from urllib.parse import parse_qs

from faultlens.errors import BadInputError
from faultlens.options import Options, check_option_name, is_repeatable, validated


@lru_cache(maxsize=512)
def parse_options(kind: type[Options], query: bytes) -> Options:
    given: dict[str, Any] = parse_qs(query.decode(errors="replace"), keep_blank_values=True)
    for name, values in given.items():
        check_option_name(name, kind.model_fields)
        if "" in values:
            raise BadInputError(f"The option {name} has no value. Give one, or leave it out.")
        if not is_repeatable(kind, name):
            if len(set(values)) > 1:
                raise BadInputError(f"The option {name} is given {len(values)} times. Give it once.")
            given[name] = values[0]
    return validated(kind, given)
