"""A verdict in a sentence or two, for an operator's screen."""

from functools import lru_cache

from faultlens.charts.ram import HIGH, LOW, NARROWER, NEW_LEVEL, RARE_LEVEL, STUCK, WIDER
from faultlens.diagnosis.diagnoser import Diagnosis
from faultlens.errors import quote
from faultlens.model.verdicts import MARKS, NAMED_VARIABLES, Ranking, Verdicts

_IN_CONTROL = "In control."
_VERBS = {
    HIGH: ("is high", "are high"),
    LOW: ("is low", "are low"),
    WIDER: ("varies more than usual", "vary more than usual"),
    NARROWER: ("varies less than usual", "vary less than usual"),
    STUCK: ("is stuck at one value", "are stuck at one value"),
}
_LEVEL_VERBS = {RARE_LEVEL: "is {}, which is rare", NEW_LEVEL: "is {}, which Phase I never had"}


def _words(name: str) -> str:
    return name.replace("_", " ")


def _listed(items: list[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


@lru_cache(maxsize=4096)
def movement(named: tuple[tuple[str, int, str | None], ...], flagged: int) -> str:
    """`named` holds the leading flagged variables, each with its mark and, for a category, its level."""
    if not named:
        return "Out of control, though no single measurement stands out."
    by_verb: dict[tuple[str, str], list[str]] = {}
    for name, mark, level in named:
        by_verb.setdefault(_VERBS.get(mark) or (_LEVEL_VERBS[mark].format(quote(level)),) * 2, []).append(_words(name))
    clauses = [f"{_listed(names)} {verbs[len(names) > 1]}" for verbs, names in by_verb.items()]
    if flagged > len(named):
        clauses.append(f"{flagged - len(named)} more moved")
    sentence = "; ".join(clauses) + "."
    first = sentence.split()[0].rstrip(",")
    # A name such as pH or x1 keeps its spelling.
    return sentence[0].upper() + sentence[1:] if first.isalpha() and first.islower() and first[1:] else sentence


@lru_cache(maxsize=4096)
def suspects(diagnosis: Diagnosis) -> str:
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


def _some(names: list[str]) -> str:
    more = f" and {len(names) - NAMED_VARIABLES} more" if len(names) > NAMED_VARIABLES else ""
    return ", ".join(map(_words, names[:NAMED_VARIABLES])) + more


def _why_not_scored(verdicts: Verdicts, row: int, missing: list[str]) -> str:
    if (intake := verdicts.intake) and intake.unseen_in and intake.recipes:
        recipe = intake.recipes[row if intake.rows is None else intake.rows[row]]
        cause = "is empty" if recipe is None else f"is {quote(recipe)}, which has no baseline"
        return f"Not scored: {_words(intake.unseen_in)} {cause}."
    if verdicts.sizes is not None and not missing:
        assert verdicts.rows.subgroups is not None
        usable, usual = verdicts.rows.subgroups.sizes[row], verdicts.rows.baseline.group_size
        return f"Not scored: the subgroup is incomplete, with {usable} of {usual} rows."
    if missing:
        return f"Not scored: too many values are missing ({_some(missing)})."
    return "Not scored: every variable drifts, and is judged against the row before. Send consecutive rows."


def summaries(verdicts: Verdicts, ranking: Ranking, missing: dict[int, list[str]]) -> list[str]:
    signals, has_levels = verdicts.signals.tolist(), bool(verdicts.rows.levels.size)
    texts = [_IN_CONTROL] * len(signals)
    movements: dict[tuple[int, ...], str] = {}
    for row, moved in zip(verdicts.explained.tolist(), map(tuple, ranking.moved.tolist()), strict=True):
        if signals[row]:
            if has_levels or moved not in movements:
                marked = [divmod(code, MARKS) for code in moved[1:] if code]
                named = [
                    (verdicts.variables[at], mark, verdicts.level(row, at) if mark in _LEVEL_VERBS else None)
                    for at, mark in marked
                ]
                movements[moved] = movement(tuple(named), moved[0])
            texts[row] = movements[moved]
    sentences: dict[int, str] = {}  # rows that reach the same leaf share one Diagnosis object
    for row, diagnosis in zip(verdicts.signalled.tolist(), verdicts.diagnoses or (), strict=False):
        if id(diagnosis) not in sentences:
            sentences[id(diagnosis)] = " " + suspects(diagnosis)
        texts[row] += sentences[id(diagnosis)]
    for row, names in missing.items():
        texts[row] += f" Missing: {_some(names)}."
    for row in (~verdicts.rows.scorable).nonzero()[0].tolist():
        texts[row] = _why_not_scored(verdicts, row, missing.get(row, []))
    return texts
