"""Whether a new version may replace the active one without being asked to."""

from faultlens.errors import Notice, quote, quote_all
from faultlens.model.categories import level_key
from faultlens.model.context import parse_rule
from faultlens.model.report import Report
from faultlens.names import key


def _context_columns(report: Report) -> list[str]:
    return [*report.conditions, *(parse_rule(rule)[0] for rule in report.running)]


def reason_to_wait(new: Report, active: Report) -> Notice | None:
    """Callers rely on the active version's columns, recipes and diagnoses."""
    settings = {key(setting.name) for setting in new.settings}
    before, after = ({key(variable.name): variable.name for variable in report.variables} for report in (active, new))
    known = {*before, *map(key, _context_columns(active))}
    if changed := sorted((before | after)[name] for name in (before.keys() ^ after.keys()) - settings):
        why = f"it changes the monitored columns ({quote_all(changed)})"
    elif new.roles.by and key(new.roles.by) != key(active.roles.by or ""):
        why = f"it needs the column {quote(new.roles.by)}"
    elif needed := [name for name in _context_columns(new) if key(name) not in known]:
        why = f"it needs the column {quote(needed[0])}"
    elif lost := [
        recipe.name
        for recipe in active.recipes
        if level_key(recipe.name) not in {level_key(kept.name) for kept in new.recipes}
    ]:
        why = f"it has no baseline of its own for {quote_all(lost)}"
    elif active.diagnoser and not new.diagnoser:
        why = "it has no diagnoser"
    else:
        return None
    return Notice("not_activated", f"This version was not made active, because {why}. PUT .../active promotes it.")
