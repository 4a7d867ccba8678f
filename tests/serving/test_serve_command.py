"""The command, as a real process on a port of the loopback address."""

import json
import re
import signal
import socket
import sys

import httpx
import pytest
from helpers import refusal, start_command, wait_until


@pytest.fixture
def model_file(churn):
    churn.model.save("model.safetensors")
    return "model.safetensors"


def is_closed(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) != 0


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send these signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_request_in_flight_is_answered_before_a_quiet_exit(model_file, churn, row, name):
    options = "--port", 0, "--positive", "gone", "--decide", "threshold=0.001"
    with start_command("serve", model_file, *options) as process:
        try:
            port = int(re.search(r"http://127\.0\.0\.1:(\d+)", process.stderr.readline())[1])
            address, body = ("127.0.0.1", port), json.dumps(row | {"months": 69}).encode()
            head = b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(body)
            with socket.create_connection(address) as leaving:
                leaving.sendall(head + body[:5])
            with socket.create_connection(address, 30) as waiting:
                waiting.sendall(head + body[:5])
                url = f"http://127.0.0.1:{port}/predict"
                answer = httpx.post(url, content=body, trust_env=False)
                process.send_signal(getattr(signal, name))
                wait_until(lambda: is_closed(address))
                waiting.sendall(body[5:])
                assert waiting.makefile("rb").read().endswith(answer.content)
            assert (process.wait(30), process.stderr.read()) == (0, "")
        finally:
            process.kill()
    assert answer.json()["probabilities"] == churn.answer(body)["probabilities"]
    assert (answer.json()["label"], churn.answer(body)["label"]) == ("gone", "stays")


def test_a_port_in_use_is_one_line(model_file):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on 127.0.0.1, port {port}: " in refusal(
            "serve", model_file, "--port", port
        )


def test_the_missing_extra_is_one_line(model_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "needs the serve extra" in refusal("serve", model_file)
