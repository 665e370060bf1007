import json
import socket

import polars as pl
import pytest

from checks import NORMAL, STUDY_LABEL, TWO_FAULTS, assert_problem, post
from faultlens import demo

DEMO = "/v1/models/melt-spinning"
ROW = json.dumps(demo.FAULT_ROW)
CSV = NORMAL.write_csv()
LABELLED = TWO_FAULTS.write_csv()


@pytest.mark.parametrize(
    ("query", "body", "mentions"),
    [
        ("", NORMAL.head(4).write_csv(), ["Too few rows", "at least 6"]),
        ("", NORMAL.head(1).write_csv(), ["Too few rows"]),
        ("", CSV.replace("648.305", "broken"), ["Line 3", "'breaking_elongation'", "'broken'"]),
        ("", CSV.replace("648.305", "inf"), ["Line 3", "'breaking_elongation'", "infinite"]),
        ("", "", ["empty"]),
        ("", "[]", ["empty"]),
        ("", CSV.splitlines()[0], ["empty"]),
        ("", CSV.partition("\n")[2], ["Line 1", "column names"]),
        ("", CSV.replace("breaking_strength", "fineness"), ["both named 'fineness'"]),
        ("", "a,b\n" + "1,2\n" * 30, ["No column varies"]),
        ("", "a\n" + "x\n" * 30, ["No column of numbers"]),
        ("", LABELLED, ["several labels"]),
        ("?alhpa=0.1", CSV, ["Unknown option 'alhpa'", "alpha?"]),
        ("?alpha=1.5", CSV, ["alpha"]),
        ("?alpha=nan", CSV, ["alpha"]),
        ("?alpha=0.1&alpha=0.2", CSV, ["given 2 times"]),
        ("?chart=shewhart", CSV, ["chart", "'t2'"]),
        ("?ignore=colour", CSV, ["no column 'colour'"]),
        ("?ignore=fineness&variables=fineness", CSV, ["'fineness'", "Choose one"]),
        ("?exclude=27", CSV, ["0 to 26"]),
        ("?nominal=speed", CSV, ["nominal=speed:700"]),
        ("?timezone=../etc/passwd", CSV, ["time zone"]),
        ("?encoding=zlib", CSV, ["encoding"]),
    ],
    ids=range(23),
)
def test_a_bad_fit_names_the_cause_and_stores_nothing(client, model, query, body, mentions):
    assert_problem(client.post(f"{model}/fit{query}", content=body), 422, *mentions)
    assert_problem(client.get(model), 404, "no model")


@pytest.mark.parametrize(
    ("body", "mentions"),
    [
        (LABELLED.replace("take_up_speed:low", "", 1), ["Line 12", "'label'", "is empty"]),
        (LABELLED.replace("take_up_speed:low", "a++b", 1), ["Line 12", "empty part"]),
        (LABELLED.replace("take_up_speed:low", "a:low+a:high", 1), ["two states"]),
        (CSV, ["no column 'label'", "parameters="]),
        (TWO_FAULTS.drop("fineness").write_csv(), ["no column 'fineness'"]),
        (NORMAL.with_columns(label=pl.lit("normal")).write_csv(), ["Every row is fault-free"]),
        (TWO_FAULTS.head(2).write_csv(), ["too few rows"]),
    ],
    ids=range(7),
)
def test_a_bad_training_names_the_cause_and_stores_nothing(client, model, body, mentions):
    post(client, f"{model}/fit", NORMAL)
    assert_problem(client.post(f"{model}/train", content=body), 422, *mentions)
    assert len(client.get(f"{model}/versions").json()["items"]) == 1


@pytest.mark.parametrize(
    ("body", "mentions"),
    [
        *(
            (ROW.replace("265", cell), ["Row 0", "'fineness'"])
            for cell in ('"abc"', "true", "[1]", '{"a": 1}', '"1_0"')
        ),
        *((ROW.replace("265", cell), ["'fineness'", "infinite"]) for cell in ("1e999", "-Infinity", "9" * 400)),
        (ROW.replace("fineness", "finesse"), ["no column 'fineness'", "'finesse'"]),
        (ROW[:-5], ["not valid JSON"]),
        (ROW.replace("breaking_strength", "fineness"), ["duplicate key"]),
        ('{"observations": []}', ["empty"]),
        ("[1, 2]", ["Row 0 is not an object"]),
        ('{"columns": ["a", "b"], "data": [[1]]}', ["Row 0", "2 values"]),
        (b"\x00\x01\x02\xff\x81" * 9, ["is not"]),
    ],
    ids=range(15),
)
def test_a_bad_score_names_the_cause(client, body, mentions):
    assert_problem(client.post(f"{DEMO}/score", content=body), 422, *mentions)


def test_the_frameworks_own_errors_are_problems_too(client):
    assert_problem(client.get("/v2/nothing"), 404, "no route")
    assert_problem(client.get("/static/swagger/nothing.js"), 404)
    assert_problem(wrong_method := client.patch(DEMO), 405, "DELETE, GET")
    assert wrong_method.headers["allow"] == "DELETE, GET"
    assert_problem(client.post("/v1/models/nobody/score", content=ROW), 404, "no model 'nobody'")
    assert_problem(client.post("/v1/models/a%20b%0A/fit", content=CSV), 422, "cannot be a name")
    assert_problem(client.get(DEMO, params={"version": 10**30}), 422, "version")
    assert_problem(client.get("/v1/models", params={"colour": "red"}), 422, "Unknown option")
    assert_problem(client.post(f"{DEMO}/score", content=ROW, headers={"Accept": "application/xml"}), 406, "text/csv")
    for body in ("", "{", '{"version": "x"}', '{"version": true}', '{"version": NaN}', "[]"):
        assert_problem(client.put(f"{DEMO}/active", content=body), 422, "JSON body")


@pytest.mark.parametrize("in_two_packets", [False, True])
def test_a_java_style_upgrade_request_keeps_its_body(server, in_two_packets):
    head = (
        f"POST {DEMO}/score HTTP/1.1\r\nConnection: Upgrade, HTTP2-Settings\r\nContent-Length: {len(ROW)}\r\n"
        f"Host: 127.0.0.1:{server.port}\r\nHTTP2-Settings: AAEAAEAAAAIAAAABAAMAAABkAAQBAAAAAAUAAEAA\r\n"
        "Upgrade: h2c\r\nContent-Type: application/json\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(2):
            for packet in (head, ROW) if in_two_packets else (head + ROW,):
                connection.sendall(packet.encode())
            answer = b""
            while not answer.endswith(b"}]}"):
                answer += connection.recv(65536) or pytest.fail(f"closed after {answer!r}")
            assert answer.startswith(b"HTTP/1.1 200")
            assert STUDY_LABEL.encode() in answer
    assert "upgrade" not in server.log.read_text()
