"""The application from `create_app` is guarded and whole, however it is extended or run."""

import logging
import os
import socket
import stat
import subprocess
import sys
import threading
import warnings
from contextlib import contextmanager

import httpx
import pytest
import uvicorn
from fastapi import APIRouter, FastAPI, HTTPException, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from starlette.websockets import WebSocketDisconnect

from checks import NORMAL, assert_problem, wait_until
from faultlens import demo
from faultlens.api.app import create_app
from faultlens.api.auth import needs
from faultlens.api.dependencies import CurrentCaller
from faultlens.api.routes import models
from faultlens.settings import Settings
from faultlens.store.database import Database
from faultlens.store.keys import create_key

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "Using `httpx`")  # Starlette would rather have httpx2
    from fastapi.testclient import TestClient

ADMIN = {"X-API-Key": "s3cret"}
ORIGIN = {"Origin": "https://mes.example"}
HOT_ROUTES = ("/v1/models/m/score", "/v1/streams/s/observations")


class Shift(BaseModel):
    crew: str


def settings_for(folder, key="s3cret"):
    return Settings(data_dir=folder / "data", database_url=None, api_key=key, workers=1)


def extended_app(folder):
    """Add middleware, and every kind of route, as a program that embeds faultlens might."""
    app, router, pages = create_app(settings_for(folder)), APIRouter(), folder / "pages"
    pages.mkdir()
    (pages / "plan.txt").write_text("plan")
    app.add_middleware(CORSMiddleware, allow_origins=list(ORIGIN.values()), allow_methods=["*"], allow_headers=["*"])

    @app.middleware("http")
    async def stamp(request, call_next):
        response = await call_next(request)
        response.headers["X-Seen"] = getattr(request.scope.get("route"), "name", "unrouted")
        return response

    @app.post("/shifts")
    @needs("read")
    def add_shift(shift: Shift, caller: CurrentCaller):
        if shift.crew == "none":
            raise HTTPException(404, "There is no such crew.")
        return {"by": caller.name, "share": 1 / len(shift.crew)}

    @app.websocket("/feed")
    async def feed(websocket: WebSocket):
        await websocket.accept()
        await websocket.send_text("plan")
        await websocket.close()

    for owner, path in ((app, "/added"), (app, "/static/added"), (router, "/added")):
        owner.get(path, response_class=PlainTextResponse)(lambda: "plan")
    app.include_router(router, prefix="/included")
    app.add_route("/starlette", lambda _: PlainTextResponse("plan"))
    app.mount("/static/mounted", StaticFiles(directory=pages))
    app.frontend("/frontend", directory=pages)
    return app


@contextmanager
def listening():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
            yield listener, client


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("embedded")


@pytest.fixture(scope="module")
def mounted(folder):
    """A client of the extended application, which is mounted in another one and served under a root path."""
    inner = extended_app(folder)
    outer = FastAPI(lifespan=lambda _: inner.router.lifespan_context(inner))
    outer.mount("/plants/{plant}", inner)
    server = uvicorn.Server(uvicorn.Config(outer, root_path="/proxy", log_config=None, ws="none"))
    with listening() as (listener, client):
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started or not thread.is_alive())
            client.base_url = client.base_url.join("/plants/north mill")
            client.post("/v1/models/m/fit", content=NORMAL.write_csv(), headers=ADMIN).raise_for_status()
            client.put("/v1/streams/s", json={"model": "m"}, headers=ADMIN).raise_for_status()
            yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def operator(mounted, folder):
    database = Database(settings_for(folder).url)
    headers = {"X-API-Key": create_key(database, "line", "operate")}
    database.engine.dispose()
    wait_until(lambda: mounted.get("/v1/whoami", headers=headers).is_success)
    return headers


@pytest.mark.parametrize(("path", "route"), list(zip(HOT_ROUTES, ("score", "write_observations"), strict=True)))
def test_added_middleware_sees_the_hot_routes_and_their_refusals(mounted, path, route):
    preflight = mounted.options(path, headers=ORIGIN | {"Access-Control-Request-Method": "POST"})
    answered = mounted.post(path, json=demo.FAULT_ROW, headers=ORIGIN | ADMIN)
    refused = mounted.post(path, json=demo.FAULT_ROW, headers=ORIGIN)
    assert preflight.status_code == 200
    assert answered.json()["verdicts"][0]["status"] == "out_of_control"
    assert_problem(refused, 401)
    assert preflight.headers["Access-Control-Allow-Origin"] == ORIGIN["Origin"]
    for response in (answered, refused):
        assert response.headers["Access-Control-Allow-Origin"] == ORIGIN["Origin"]
        assert response.headers["X-Seen"] == route
        assert response.headers["X-Request-ID"]


def test_under_a_prefix_the_roles_and_the_order_of_refusal_hold(mounted, operator):
    assert_problem(mounted.get("/v1/models/m/export?x=1"), 401)
    assert_problem(mounted.get("/v1/models/m/export?x=1", headers=operator), 403, "admin")
    assert_problem(mounted.get("/v1/models/a b/export?x=1", headers=ADMIN), 422, "cannot be a name")
    assert_problem(mounted.put("/v1/models/m/active?x=1", content="{", headers=ADMIN), 422, "Unknown option")
    assert mounted.head("/v1/models/m/export", headers=operator).status_code == 403
    assert mounted.head("/v1/models/m", headers=operator).status_code == 200
    assert mounted.post("/v1/streams/s", headers=operator).headers["Allow"] == "DELETE, GET, PUT"
    assert_problem(mounted.get("/v1/nothing"), 401)
    assert_problem(mounted.get("/v1/nothing", headers=operator), 404, "no route")
    for path in ("/", "/docs", "/openapi.json", "/static/swagger/swagger-ui.css", "/static/uplot/uPlot.min.css"):
        assert mounted.get(path).status_code == 200
    counts = mounted.get("/metrics", headers=operator).text
    assert 'faultlens_requests_total{method="POST",route="/v1/models/{name}/fit",status="201"}' in counts


@pytest.mark.parametrize(
    "path",
    ["/added", "/static/added", "/included/added", "/starlette", "/static/mounted/plan.txt", "/frontend/plan.txt"],
)
def test_an_added_route_that_states_no_role_needs_admin(mounted, operator, path):
    assert_problem(mounted.get(path), 401)
    assert_problem(mounted.get(path, headers=operator), 403, "admin")
    assert mounted.head(path, headers=operator).status_code == 403
    assert mounted.get(path, headers=ADMIN).text == "plan"


def test_an_added_route_can_state_its_role_and_its_errors_are_problems(mounted, operator, caplog):
    assert mounted.post("/shifts", json={"crew": "a"}, headers=operator).json() == {"by": "line", "share": 1}
    assert_problem(mounted.post("/shifts", content="{", headers={"Content-Type": "application/json"}), 401)
    assert_problem(mounted.post("/shifts", json={}, headers=operator), 422, "crew")
    assert_problem(mounted.post("/shifts", json={"crew": "none"}, headers=operator), 404, "no such crew")
    failed = mounted.post("/shifts", json={"crew": ""}, headers=operator | {"X-Request-ID": "mes-1"})
    assert_problem(failed, 500, "Its log has the cause")
    assert failed.headers["X-Request-ID"] == "mes-1"
    assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [ZeroDivisionError]
    spec = mounted.get("/openapi.json").json()
    assert spec["paths"]["/shifts"]["post"]["description"] == "Role: `read`."
    assert "Shift" in spec["components"]["schemas"]


def test_under_the_test_client_a_key_guards_routes_and_websockets(tmp_path):
    with TestClient(extended_app(tmp_path)) as client:
        assert_problem(client.get("/v1/models/m/export"), 401)
        assert_problem(client.get("/v1/models/m/export", headers=ADMIN), 404)
        with pytest.raises(WebSocketDisconnect), client.websocket_connect("/feed"):
            pass
        with client.websocket_connect("/feed", headers=dict(ADMIN)) as feed:
            assert feed.receive_text() == "plan"
    assert_problem(client.get("/v1/models", headers=ADMIN), 503, "lifespan")


def test_without_a_key_the_test_client_is_served_and_another_machine_is_not(tmp_path, caplog):
    app = create_app(settings_for(tmp_path, key=None))
    with TestClient(app) as client, caplog.at_level(logging.INFO, "faultlens"):
        assert client.get("/v1/models").json() == {"items": [], "next": None}
        assert "GET '/v1/models' 200" in caplog.text
        assert_problem(client.get("/v1/models", headers={"Host": "evil.example"}), 403, "Host")
        remote = TestClient(app, "http://localhost", client=("203.0.113.9", 4000))
        assert_problem(remote.get("/v1/models"), 403, "another machine")
        assert_problem(TestClient(app, client=("127.0.0.1", 4000)).get("/v1/models"), 403, "Host")


def test_a_request_that_matches_no_route_has_an_id_a_line_and_a_count(tmp_path, caplog):
    def counted(status):
        start = f'faultlens_requests_total{{method="other",route="other",status="{status}"}}'
        return sum(float(line.split()[1]) for line in client.get("/metrics").text.splitlines() if start in line)

    with TestClient(create_app(settings_for(tmp_path)), headers=ADMIN) as client:
        caplog.set_level(logging.INFO, "faultlens")
        for path, status in (("/v1/nothing", 404), ("/v1/models/m/score", 405)):
            before, response = counted(status), client.get(path)
            assert_problem(response, status)
            assert f"GET {path!r} {status}" in caplog.text
            assert f"key environment, request {response.headers['X-Request-ID']}" in caplog.text
            assert counted(status) == before + 1
        assert client.get("/static/swagger/swagger-ui.css").status_code == 200
        assert "swagger-ui.css" not in caplog.text


def test_without_its_lifespan_or_its_middleware_nothing_is_served(tmp_path):
    app, outer, borrower = create_app(settings_for(tmp_path)), FastAPI(), FastAPI()
    outer.mount("/inner", app)
    with TestClient(outer, "http://testserver/inner") as never_started:
        for client in (TestClient(app), never_started):
            for path in ("/v1/models/m/export", "/health/live", "/nothing"):
                assert_problem(client.get(path, headers=ADMIN), 503, "lifespan")
            for path in HOT_ROUTES:
                assert_problem(client.post(path, headers=ADMIN), 503, "lifespan")
    borrower.include_router(models.router)
    assert TestClient(borrower).get("/v1/models/m/export").status_code == 503
    assert not (tmp_path / "data").exists()


def test_plain_uvicorn_starts_on_an_empty_folder_with_private_files_and_a_guard(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FAULTLENS_")}
    environment |= {"FAULTLENS_DATA_DIR": str(tmp_path / "data"), "FAULTLENS_API_KEY": "s3cret"}
    with listening() as (listener, client):
        handle = listener.fileno()
        command = [sys.executable, "-m", "uvicorn", "--factory", "faultlens.api.app:create_app", "--fd", str(handle)]
        with subprocess.Popen(command, env=environment, pass_fds=[handle], umask=0o022) as process:
            try:
                assert client.get("/health/ready").json() == {"status": "ok", "key_needed": True}
                assert_problem(client.get("/v1/models/m/export"), 401)
                assert_problem(client.post(HOT_ROUTES[0]), 401)
                assert_problem(client.post(HOT_ROUTES[0], headers=ADMIN), 404)
                counts = client.get("/metrics", headers=ADMIN).text
                modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
            finally:
                process.terminate()
    assert 'faultlens_requests_total{method="POST",route="/v1/models/{name}/score",status="404"} 1.0' in counts
    assert "faultlens_database_up 1.0" in counts
    assert modes == {"data": 0o700, "faultlens.db": 0o600, "faultlens.db-wal": 0o600, "faultlens.db-shm": 0o600}
