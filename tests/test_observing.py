import json
import os
import subprocess
import sys

import httpx
from prometheus_client.parser import text_string_to_metric_families

from checks import post, wait_until
from harness import serving
from lines import calm, noise


def lines_of(server):
    return [
        json.loads(line) for line in server.log.read_text().splitlines() if line.startswith("{") and line.endswith("}")
    ]


def test_metrics_add_up_over_workers(tmp_path):
    with serving(tmp_path, "--workers", "2") as server:
        wait_until(lambda: server.log.read_text().count("startup complete") == 2)
        post(server.client, "/v1/models/m/fit", noise(100))
        server.client.put("/v1/streams/s", json={"model": "m"})
        with httpx.Client(base_url=server.url, headers={"Connection": "close"}, timeout=120, trust_env=False) as client:
            for _ in range(40):
                post(client, "/v1/models/m/score", calm(2))
            post(client, "/v1/models/m/score", calm(1000, a=20))
            post(client, "/v1/streams/s/observations", calm(3, a=20))
            client.get("/v1/no-such-route")
            for _ in range(6):
                families = text_string_to_metric_families(client.get("/metrics").text)
                found = {
                    (sample.name, *sorted(sample.labels.values())): sample.value
                    for family in families
                    for sample in family.samples
                }
                assert found["faultlens_requests_total", "/v1/models/{name}/score", "200", "POST"] == 41
                assert found["faultlens_request_duration_seconds_count", "/v1/models/{name}/score", "POST"] == 41
                assert found["faultlens_verdicts_total", "in_control", "m"] == 80
                assert found["faultlens_verdicts_total", "m", "out_of_control"] == 1003
                assert (found["faultlens_stream_rows_total", "s"], found["faultlens_alarms", "open", "s"]) == (3, 1)
    assert sum("Finished server process" in line["message"] for line in lines_of(server)) == 2


def test_each_request_has_a_json_line_with_its_id(server):
    offered = server.client.get('/v1/models/a%0A"b?version=secret', headers={"X-Request-ID": "mes-17"})
    made = server.client.get("/v1/models", headers={"X-Request-ID": 'not "an" id'}).headers["X-Request-ID"]
    assert offered.headers["X-Request-ID"] == "mes-17"
    wait_until(lambda: made in server.log.read_text())
    lines = {line.get("request_id"): line for line in lines_of(server)}
    assert (lines["mes-17"]["path"], lines["mes-17"]["status"]) == ('/v1/models/a\n"b', 422)
    assert (lines[made]["key"], lines[made]["status"]) == ("local", 200)
    assert "secret" not in json.dumps(lines["mes-17"])


def start_logging(lines, stderr):
    """Start a process that logs as a worker does, and then exits."""
    program = f"""
import logging.config
from faultlens.api import logs
logging.config.dictConfig(logs.configuration("info"))
logs._MAX_WAITING_LINES = 2000
logging.getLogger("faultlens.progress").info("progress")
for number in range({lines}):
    logging.getLogger("faultlens").info("%d %s", number, "x" * 300)
print(logs._handler.queue.qsize())
"""
    return subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=stderr)


def test_a_log_that_nothing_reads_drops_lines_and_does_not_hold_up_the_exit():
    with start_logging(10_000, subprocess.PIPE) as process:
        assert process.wait(30) == 0
        assert int(process.stdout.read()) <= 2000
        numbers = [int(json.loads(line)["message"].split()[0]) for line in process.stderr]
    assert 0 < len(numbers) < 10_000
    assert numbers == list(range(len(numbers)))


def test_the_lines_of_two_workers_stay_whole_and_are_all_written_by_the_exit():
    reading, writing = os.pipe()
    with start_logging(1500, writing), start_logging(1500, writing), os.fdopen(reading) as pipe:
        os.close(writing)
        numbers = [int(json.loads(line)["message"].split()[0]) for line in pipe]
    assert sorted(numbers) == sorted([*range(1500)] * 2)
