import json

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
                    (own.name, *sorted(own.labels.values())): own.value for family in families for own in family.samples
                }
                assert found["faultlens_requests_total", "/v1/models/{name}/score", "200", "POST"] == 41
                assert found["faultlens_request_duration_seconds_count", "/v1/models/{name}/score", "POST"] == 41
                assert found["faultlens_verdicts_total", "in_control", "m"] == 80
                assert found["faultlens_verdicts_total", "m", "out_of_control"] == 1003
                assert (found["faultlens_stream_rows_total", "s"], found["faultlens_alarms", "open", "s"]) == (3, 1)


def test_each_request_has_a_json_line_with_its_id(server):
    own = server.client.get('/v1/models/a%0A"b?version=secret', headers={"X-Request-ID": "mes-17"})
    made = server.client.get("/v1/models", headers={"X-Request-ID": 'not "an" id'}).headers["X-Request-ID"]
    assert own.headers["X-Request-ID"] == "mes-17"
    wait_until(lambda: made in server.log.read_text())
    lines = {line.get("request_id"): line for line in lines_of(server)}
    assert (lines["mes-17"]["path"], lines["mes-17"]["status"]) == ('/v1/models/a\n"b', 422)
    assert (lines[made]["key"], lines[made]["status"]) == ("local", 200)
    assert "secret" not in json.dumps(lines["mes-17"])
