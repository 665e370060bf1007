"""Load from wrk on one core against a server on another."""

import json
import math
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

SERVER_CORE, LOAD_CORE = ("taskset", "-c", "0"), ("taskset", "-c", "1")

_SCRIPT = """
local bodies, requests, at, number, places = {}, {}, 0, os.time() * 1e5, 1
function init(arguments)
  places = wrk.path:find("PLACE") and tonumber(arguments[3])
  for number = 0, tonumber(arguments[2]) - 1 do
    local file = io.open(arguments[1] .. "/" .. number, "rb")
    bodies[number + 1] = file:read("*a")
    requests[number + 1] = wrk.format("POST", nil, nil, bodies[number + 1])
    file:close()
  end
end
function request()
  at = at % #requests + 1
  if not places then return requests[at] end
  number = number + 1
  local path = wrk.path:gsub("PLACE", math.random(places) - 1)
  return wrk.format("POST", path, nil, (bodies[at]:gsub("NUMBER", string.format("%d", number))))
end
function done(summary, latency)
  local errors = summary.errors
  print(string.format("[%f, %f, %d]", summary.requests / summary.duration * 1e6, latency:percentile(99) / 1000,
    errors.status + errors.connect + errors.read + errors.write + errors.timeout))
end
"""


class Load(NamedTuple):
    per_second: float
    p99_ms: float


def load(url, bodies, headers=None, connections=16, seconds=5, warm_up=3, places=16):
    """The bodies are sent in turn, so that no answer can come from a cache.

    PLACE in the address becomes a random number below `places`, and NUMBER in its body a new one each time.
    """
    with tempfile.TemporaryDirectory() as folder:
        for number, body in enumerate(bodies):
            Path(folder, str(number)).write_bytes(body.encode() if isinstance(body, str) else body)
        Path(folder, "script.lua").write_text(_SCRIPT)
        sent = {"Content-Type": "application/json"} | (headers or {})
        command = [*LOAD_CORE, "wrk", "-t1", f"-c{connections}", "--timeout", "60s", "-s", f"{folder}/script.lua"]
        command += [f"-H{name}: {value}" for name, value in sent.items()]

        def run(duration):
            output = subprocess.check_output(
                [*command, f"-d{duration}s", url, "--", folder, str(len(bodies)), str(places)]
            )
            per_second, p99, errors = json.loads(output.splitlines()[-1])
            assert not errors, output.decode()
            return Load(per_second, p99)

        # Requests under way at the end are not counted, so a slow server is given time for many.
        rate = run(warm_up).per_second if warm_up else math.inf
        return run(max(seconds, math.ceil(30 / max(rate, 1))))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
