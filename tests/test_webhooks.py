import asyncio
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook

from checks import post, wait_until
from faultlens.alarms import delivery, webhooks
from faultlens.alarms.options import WebhookSettings
from harness import fitted, serving
from lines import Line, calm, noise
from load import free_port


@contextmanager
def receiver(status_for=lambda event: 204, port=0):
    """Yields its address, and the (path, headers, body) of what it has had."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.append((self.path, dict(self.headers), body))
            self.send_response(status_for(json.loads(body)))
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/hook", received
        finally:
            server.shutdown()


def types(received):
    return [json.loads(body)["type"] for _, _, body in received]


def deliver(storage, until, senders=1):
    async def run():
        couriers = [delivery.WebhookSender(storage) for _ in range(senders)]
        async with asyncio.timeout(60):
            while not until(webhooks.read_webhook(storage, "andon")):
                await asyncio.gather(*(sender.look() for sender in couriers), asyncio.sleep(0.02))
        for sender in couriers:
            await sender.close()

    asyncio.run(run())


@pytest.fixture
def line(storage):
    return Line(storage, fitted(noise(200)))


def test_changes_arrive_signed_in_order_and_once_from_several_senders(line):
    other = Line(line.storage, fitted(noise(200)), "other")
    with receiver() as (url, received):
        secret = webhooks.put_webhook(line.storage, "andon", WebhookSettings(url=url, stream="line"), "tester").secret
        for seed in range(4):
            line.singly(calm(3, seed, a=9))
            line.write(calm(10))
        other.write(calm(1, a=9))
        resolved = line.resolve(line.alarms()[0], cause="heater")
        deliver(line.storage, lambda webhook: not webhook.waiting, senders=3)
    assert types(received) == ["alarm.opened", "alarm.ended"] * 4 + ["alarm.resolved"]
    assert [Webhook(secret).verify(body, headers) for _, headers, body in received][-1]["data"] == resolved


def test_a_redirect_is_a_failure_and_is_followed_by_a_pause(line):
    with receiver(lambda event: 307) as (url, received):
        webhooks.put_webhook(line.storage, "andon", WebhookSettings(url=url), "tester")
        line.write(calm(1, a=9))
        deliver(line.storage, lambda webhook: webhook.failures == 2)
    assert [path for path, _, _ in received] == ["/hook"] * 2
    first, second = (headers for _, headers, _ in received)
    assert first["webhook-id"] == second["webhook-id"]
    assert int(first["webhook-timestamp"]) < int(second["webhook-timestamp"])
    webhook = webhooks.read_webhook(line.storage, "andon")
    assert (webhook.waiting, webhook.last_error, webhook.secret) == (1, "The receiver answered 307.", None)


def test_a_message_that_is_always_refused_steps_aside_and_is_kept(line, monkeypatch):
    monkeypatch.setattr(delivery, "LONGEST_PAUSE_SECONDS", 0)
    with receiver(lambda event: 400 if event["type"] == "alarm.opened" else 200) as (url, received):
        webhooks.put_webhook(line.storage, "andon", WebhookSettings(url=url), "tester")
        line.write(calm(1, a=9))
        line.resolve(line.alarms()[0], false_alarm=True)
        deliver(line.storage, lambda webhook: webhook.waiting == 1)
    assert types(received)[:7] == ["alarm.opened"] * 5 + ["alarm.ended", "alarm.resolved"]


def test_a_dead_receiver_and_a_restart_lose_nothing(tmp_path):
    url = f"http://127.0.0.1:{(port := free_port())}/hook"
    with serving(tmp_path) as server:
        post(server.client, "/v1/models/m/fit", noise(200))
        server.client.put("/v1/streams/s", json={"model": "m"})
        secret = server.client.put("/v1/webhooks/andon", json={"url": f"{url}?token=hush"}).json()["secret"]
        post(server.client, "/v1/streams/s/observations", calm(1, a=9))
        wait_until(lambda: server.client.get("/v1/webhooks/andon").json()["failures"])
        assert "hush" not in server.log.read_text() + server.client.get("/v1/audit").text
        server.process.kill()
    with receiver(port=port) as (_, received), serving(tmp_path) as server:
        wait_until(lambda: received)
        assert Webhook(secret).verify(received[0][2], received[0][1])["type"] == "alarm.opened"
        assert server.client.delete("/v1/webhooks/andon").status_code == 204
