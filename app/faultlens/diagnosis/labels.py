"""A label names one or more faults, each as `parameter` or `parameter:state`, joined by `+` in any order."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from faultlens.names import key, tidy_code


class Fault(NamedTuple):
    parameter: str
    state: str | None

    def __str__(self) -> str:
        return self.parameter if self.state is None else f"{self.parameter}:{self.state}"


@lru_cache(maxsize=4096)
def faults_of(label: str) -> tuple[Fault, ...]:
    """Split a label into its faults, sorted by parameter. Raise ValueError if it is malformed."""
    faults: dict[str, Fault] = {}
    for part in label.split("+"):
        parameter, colon, state = map(tidy_code, part.rpartition(":") if ":" in part else (part, "", ""))
        if not parameter or (colon and not state):
            raise ValueError("has an empty part. Write parameter or parameter:state, joined by +")
        fault = Fault(parameter, (key(state) if key(state) in ("high", "low") else state) or None)
        if key(str(faults.setdefault(key(parameter), fault))) != key(str(fault)):
            raise ValueError("gives one parameter two states. Name each parameter once")
    return tuple(fault for _, fault in sorted(faults.items()))


def label_of(faults: Iterable[Fault]) -> str:
    return "+".join(map(str, sorted(faults, key=lambda fault: key(fault.parameter))))


def label_key(label: str) -> str:
    """Return a key that is the same for every spelling and order of a label."""
    with suppress(ValueError):
        return key(label_of(faults_of(label)))
    return key(label)


def parameter_keys(label: str) -> frozenset[str]:
    return frozenset(key(fault.parameter) for fault in faults_of(label))


def unify(labels: Mapping[str, int]) -> dict[str, str]:
    """Map each label to one spelling, in which each word is written as most rows write it.

    `labels` gives the number of rows that carry each label.
    """
    uses: Counter[str] = Counter()
    for label, rows in labels.items():
        uses.update({word: rows for fault in faults_of(label) for word in fault if word})
    usual = {key(word): word for word, _ in reversed(uses.most_common())}
    return {
        label: label_of(
            Fault(usual[key(parameter)], state and usual[key(state)]) for parameter, state in faults_of(label)
        )
        for label in labels
    }
