"""The bodies that Swagger UI offers. They suit the demo model, or an empty service from the top down."""

import json

from faultlens import demo

_HEADER, *_NORMAL = demo.NORMAL.read_text().splitlines()
_LABELLED_HEADER, *_FAULTS = demo.SIMULATED_FAULTS.read_text().splitlines()

NORMAL_ROWS = [_HEADER, *_NORMAL]
FAULT_ROWS = [_LABELLED_HEADER, *(line for line in _FAULTS if "+" not in line)]
NEW_ROWS = [_HEADER, ",".join(map(json.dumps, demo.FAULT_ROW.values()))]
TEST_ROWS = [_LABELLED_HEADER, *(f"{line},normal" for line in _NORMAL[:3]), *_FAULTS[-50::10]]
CHANGING_ROWS = [_HEADER, *_NORMAL[:12], *(line.rpartition(",")[0] for line in _FAULTS[:5])]
