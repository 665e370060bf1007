"""A verdict in a sentence or two, for an operator's screen."""

from functools import lru_cache

from faultlens.diagnosis.diagnoser import Diagnosis

NAMED_VARIABLES = 3
IN_CONTROL_SENTENCE = "In control."


def _words(name: str) -> str:
    return name.replace("_", " ")


def _listed(items: list[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


@lru_cache(maxsize=4096)
def movement_sentence(named: tuple[tuple[str, bool], ...], flagged: int) -> str:
    """`named` holds the leading flagged variables, each with whether it is high."""
    if not named:
        return "Out of control, though no single measurement stands out."
    by_side: dict[bool, list[str]] = {}
    for name, is_high in named:
        by_side.setdefault(is_high, []).append(_words(name))
    clauses = [
        f"{_listed(names)} {'is' if len(names) == 1 else 'are'} {'high' if is_high else 'low'}"
        for is_high, names in by_side.items()
    ]
    if flagged > len(named):
        clauses.append(f"{flagged - len(named)} more moved")
    sentence = "; ".join(clauses) + "."
    first = sentence.split()[0].rstrip(",")
    # A name such as pH or x1 keeps its spelling.
    return sentence[0].upper() + sentence[1:] if first.isalpha() and first.islower() and first[1:] else sentence


def suspects_sentence(diagnosis: Diagnosis) -> str:
    if diagnosis.probability is None:
        return "The fault is unlike any that the model was trained on."
    by_state: dict[str | None, list[str]] = {}
    for suspect in diagnosis.suspects:
        by_state.setdefault(suspect.state, []).append(_words(suspect.parameter))
    clauses = [
        _listed(names) + ("" if state is None else f" too {state}" if state in ("high", "low") else f" {_words(state)}")
        for state, names in by_state.items()
    ]
    percent = min(round(100 * diagnosis.probability), 99)  # a statistical diagnosis is never certain
    return f"Suspect{'s' * (len(diagnosis.suspects) > 1)}: {', '.join(clauses)} ({percent}%)."


def gaps_sentence(missing: list[str], scored: bool) -> str:
    names = ", ".join(map(_words, missing[:NAMED_VARIABLES]))
    more = f" and {len(missing) - NAMED_VARIABLES} more" if len(missing) > NAMED_VARIABLES else ""
    return f"Missing: {names}{more}." if scored else f"Not scored: too many values are missing ({names}{more})."
