import re
import time

import pytest

from checks import assert_problem
from faultlens.api.app import create_app
from faultlens.store.database import Database
from faultlens.store.keys import create_first_key
from harness import serving


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "evil.example"},
        {"Host": "localhost.evil.example:8000"},
        {"Host": "evil.example@localhost"},
        {"Origin": "https://evil.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"X-Forwarded-For": "203.0.113.9"},
        {"X-Forwarded-Host": "plant.example"},
        {"Forwarded": "for=203.0.113.9"},
        {"X-Real-IP": "203.0.113.9"},
        {"Via": "1.1 proxy"},
    ],
    ids=str,
)
def test_without_a_key_web_pages_and_proxies_are_refused(client, headers):
    assert_problem(client.get("/v1/models", headers=headers), 403, "FAULTLENS_API_KEY")


def test_without_a_key_this_machine_is_served(server):
    for headers in ({"Host": "localhost:8000"}, {"Host": "[::1]:8000"}, {"Origin": server.url}):
        assert server.client.get("/v1/models", headers=headers).status_code == 200


def test_with_a_key_every_data_route_needs_it(tmp_path):
    with serving(tmp_path, FAULTLENS_API_KEY="s3cret") as server:
        client, paths = server.client, create_app().openapi()["paths"]
        for path, operations in paths.items():
            for method in operations if not path.startswith("/health") else ():
                for headers in ({}, {"X-API-Key": "wrong"}, {"Authorization": "Basic s3cret"}):
                    assert_problem(client.request(method, path.replace("{name}", "m"), headers=headers), 401)
        for headers in ({"X-API-Key": "s3cret"}, {"Authorization": "Bearer s3cret"}):
            assert client.get("/v1/models", headers=headers | {"Host": "plant.example", "Via": "1.1 p"}).is_success
        for path in ("/health/live", "/health/ready", "/docs", "/openapi.json", "/static/swagger/swagger-ui.css"):
            assert client.get(path).is_success
        assert "s3cret" not in server.log.read_text()


def test_an_open_address_gets_a_key_that_is_shown_once_and_then_needed_everywhere(tmp_path):
    with serving(tmp_path, "--host", "0.0.0.0", FAULTLENS_API_KEY="") as server:
        key = re.search(r"API key: (\S+)", server.log.read_text())[1]
        assert_problem(server.client.get("/v1/models"), 401)
    assert not any(key.encode() in file.read_bytes() for file in (tmp_path / "data").iterdir())
    with serving(tmp_path) as server:
        assert key not in server.log.read_text()
        assert_problem(server.client.get("/v1/models"), 401)
        assert server.client.get("/v1/models", headers={"X-API-Key": key}).is_success
    with serving(tmp_path, FAULTLENS_API_KEY="new") as server:
        assert_problem(server.client.get("/v1/models", headers={"X-API-Key": key}), 401)


def test_a_running_service_notices_a_new_key(tmp_path):
    with serving(tmp_path) as server:
        assert server.client.get("/v1/models").is_success
        database = Database(f"sqlite:///{tmp_path}/data/faultlens.db")
        create_first_key(database)
        database.engine.dispose()
        deadline = time.monotonic() + 20
        while server.client.get("/v1/models").status_code != 401:
            assert time.monotonic() < deadline
            time.sleep(0.1)
