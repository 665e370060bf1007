"""Whether a new version may replace the active one without being asked to."""

from faultlens.errors import Notice, quote_all
from faultlens.model.report import Report
from faultlens.names import key


def reason_to_wait(new: Report, active: Report) -> Notice | None:
    """Callers rely on the active version's columns and on its diagnoses."""
    settings = {key(setting.name) for setting in new.settings}
    before, after = ({key(variable.name): variable.name for variable in report.variables} for report in (active, new))
    if changed := sorted((before | after)[name] for name in (before.keys() ^ after.keys()) - settings):
        why = f"it changes the monitored columns ({quote_all(changed)})"
    elif active.diagnoser and not new.diagnoser:
        why = "it has no diagnoser"
    else:
        return None
    return Notice("not_activated", f"This version was not made active, because {why}. PUT .../active promotes it.")
