import io
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from checks import assert_problem, assert_same, post
from harness import every_item, serving
from lines import as_scored, calm, noise, stamped

FAULT = stamped(pl.concat([calm(30), calm(12, 1, a=8)]))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its alarms would crowd the demo's off the console's first screen."""
    with serving(tmp_path_factory.mktemp("streams")) as running:
        yield running
        assert "Traceback" not in running.log.read_text()


@pytest.fixture
def stream(client, model):
    post(client, f"{model}/fit", stamped(noise(200)), id="id", time="time")
    client.put(address := model.replace("models", "streams"), json={"model": name_of(model)}).raise_for_status()
    return address


def name_of(address):
    return address.rpartition("/")[2]


def test_from_rows_to_an_alarm_to_a_diagnoser(client, model, stream):
    assert client.get(stream).json()["last_seen"] is None
    written = post(client, f"{stream}/observations", FAULT)
    assert as_scored(written) == post(client, f"{model}/score", FAULT)["verdicts"]
    (alarm,) = every_item(client, "/v1/alarms", stream=name_of(stream), state="open")
    address = f"/v1/alarms/{alarm['id']}"
    assert client.post(f"{address}/acknowledge").json()["acknowledged_by"] == "local"
    assert (
        client.post(f"{address}/resolve", json={"cause": "heater:high", "note": "Stuck relay"}).json()
        == client.get(address).json()
    )
    assert not every_item(client, "/v1/alarms", stream=name_of(stream), state="open")

    assert post(client, f"{model}/train", b"", from_alarms=True)["diagnoser"]["parameters"] == ["heater"]
    again = post(client, f"{stream}/observations", calm(1, 5, a=8))
    assert (again["version"], again["verdicts"][0]["diagnosis"]["label"]) == (2, "heater:high")
    assert {rule["label"] for rule in client.get(f"{model}/rules").json()["rules"]} == {"heater:high"}
    assert post(client, f"{model}/fit", b"", from_stream=name_of(stream), end=30)["rows"] == 30
    changes = [entry["action"] for entry in every_item(client, "/v1/audit", subject=name_of(model), limit=2)]
    assert changes == ["model.fit", "model.train", "stream.put", "model.fit"]


def test_a_large_write_is_stored_once_and_downloads_as_a_flat_table(client, model, stream):
    rows = stamped(noise(1500, 2, a=1)).with_columns(id="=" + pl.col("id"))
    responses = [
        client.post(f"{stream}/observations", content=rows.write_csv(), headers={"Accept": "text/csv"})
        for _ in range(2)
    ]
    assert responses[0].text == responses[1].text
    assert [response.headers["Repeated-Rows"] for response in responses] == ["0", "1500"]
    scored = pl.read_csv(
        io.BytesIO(
            client.post(f"{model}/score?summary=true", content=rows.write_csv(), headers={"Accept": "text/csv"}).content
        )
    )
    page = client.get(f"{stream}/observations?limit=1200", headers={"Accept": "text/csv"})
    rest = client.get(
        f"{stream}/observations?limit=999&cursor={page.headers['Next-Cursor']}", headers={"Accept": "text/csv"}
    )
    stored = pl.read_csv(io.StringIO(page.text + rest.text.partition("\n")[2]), infer_schema_length=None)
    assert stored.columns[: scored.width] == scored.columns
    assert stored.select("row", "id", "time", "status", "t2", "summary").equals(
        scored.select("row", "id", "time", "status", "t2", "summary")
    )
    assert stored["value_a"].equals(rows["a"], check_names=False)
    assert stored["d_b"].to_list() == pytest.approx(scored["d_b"].to_list())
    assert stored["id"][0] == "'=p0"


def test_a_retried_fit_or_train_gives_the_first_answer(client, model):
    labelled = calm(9, a=8).with_columns(label=pl.lit("heater"))
    for step, rows in (("fit", noise(50)), ("train", labelled)):
        key = {"Idempotency-Key": step}
        first = client.post(f"{model}/{step}", content=rows.write_csv(), headers=key)
        again = client.post(f"{model}/{step}", files={"file": rows.write_csv()}, headers=key)
        assert (again.status_code, again.json()) == (201, first.json())
        assert_problem(
            client.post(f"{model}/{step}", content=rows[1:].write_csv(), headers=key), 409, "Idempotency-Key"
        )
        assert_problem(client.post(f"{model}/{step}?activate=false", content=rows.write_csv(), headers=key), 409)
    assert len(every_item(client, f"{model}/versions")) == 2


def test_a_model_in_use_cannot_be_archived_until_its_stream_is(client, model, stream):
    post(client, f"{stream}/observations", FAULT)
    assert_problem(client.delete(model), 409, name_of(stream))
    assert client.delete(stream).status_code == 204
    assert_problem(client.post(f"{stream}/observations", content=calm(1).write_csv()), 409, "archived")
    assert client.delete(model).status_code == 204
    assert client.get(f"{stream}/observations", headers={"Accept": "text/csv"}).text.count("\n") == 43
    assert_problem(client.put(stream, json={"model": name_of(model)}), 404, "archived")


def test_bad_requests_name_their_cause_and_store_nothing(client, model, stream):
    assert_problem(client.post("/v1/streams/absent/observations", json={"a": 1}), 404, "PUT /v1/streams/absent")
    assert_problem(client.put("/v1/streams/new", json={"model": "absent"}), 404, "no model")
    assert_problem(client.put(stream, json={"model": "m", "retention_days": 0}), 422, "retention_days")
    assert_problem(client.post(f"{stream}/observations", content="a,b,c\n1,2,3\n1,x1,3"), 422, "Line 3")
    assert_problem(client.post(f"{stream}/observations", content="a,b,c\n" + "1,2,3\n" * 250_001), 413, "250,000")
    assert_problem(client.post(f"{model}/fit?start=3", content=noise(30).write_csv()), 422, "from_stream")
    assert_problem(client.get("/v1/alarms/x"), 404)
    assert_problem(client.get("/v1/alarms?state=closed"), 422, "state")
    assert_problem(client.post("/v1/alarms/1/resolve"), 422, "cause")
    assert_problem(client.post("/v1/alarms/1/resolve", json={"cause": "a++b"}), 422, "empty part")
    assert client.get(stream).json()["rows"] == 0


def test_sixteen_connections_that_each_send_every_row_store_it_once(client, stream):
    rows = stamped(noise(25, 3)).to_dicts()
    with ThreadPoolExecutor(16) as threads:
        answers = list(
            threads.map(
                lambda _: [client.post(f"{stream}/observations", json=row).raise_for_status().json() for row in rows],
                range(16),
            )
        )
    assert_same(answers, [answers[0]] * 16)
    assert client.get(stream).json()["rows"] == 25


def test_a_preview_shows_roles_and_the_chart_and_stores_nothing(client):
    rows = stamped(pl.concat([calm(1, b=9), noise(4000)])).with_columns(
        shift=pl.Series(["day", "night"] * 2000 + ["day"])
    )
    seen = post(client, "/v1/preview", rows, id="id", ignore="c")
    roles = {"a": "variable", "b": "variable", "c": "ignored", "id": "id", "time": "ignored", "shift": "category"}
    assert {column["name"]: column["role"] for column in seen["columns"]} == roles
    (chart,) = seen["charts"]
    assert (chart["count"], len(chart["points"])) == (4001, 3000)
    assert (chart["points"][0]["id"], chart["points"][0]["outlier"]) == ("p0", True)
    refused = post(client, "/v1/preview", rows, variables="absent")
    assert "absent" in refused["error"]
    assert [column["name"] for column in refused["columns"]] == rows.columns
