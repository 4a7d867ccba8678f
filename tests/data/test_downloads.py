import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from helpers import barely, idx_bytes, refusal, same_weights, stripes, write_idx

from densefit.data.named_sets import DOWNLOADS, Download

IMAGES, LABELS = stripes(6, channels=1)
FILES = {
    "train-images-idx3-ubyte": idx_bytes(IMAGES[..., 0]),
    "train-labels-idx1-ubyte": idx_bytes(LABELS),
}


class Mirror(BaseHTTPRequestHandler):
    """The first part of the path says how to behave."""

    def do_GET(self):
        _, behaviour, name = self.path.split("/")
        self.server.requests.append(behaviour)
        content = FILES[name.removesuffix(".gz")]
        body = (
            b"<html>"
            if behaviour == "page"
            else gzip.compress(content + b"!" * (behaviour == "altered"))
        )
        self.send_response(404 if behaviour == "absent" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:20] if behaviour == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def mirrors(monkeypatch):
    monkeypatch.delenv("DENSEFIT_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        server.requests = []

        def offer(*behaviours):
            addresses = tuple(
                f"http://127.0.0.1:{server.server_port}/{each}/" for each in behaviours
            )
            hashes = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}
            monkeypatch.setitem(DOWNLOADS, "mnist", Download(addresses, hashes, unzip=True))
            return server.requests

        yield offer
        server.shutdown()


def test_bad_mirrors_are_passed_over_and_the_result_is_cached(mirrors):
    requests = mirrors("absent", "page", "cut", "altered", "good")
    for _ in range(2):
        assert same_weights(barely("mnist"), barely(IMAGES, LABELS))
    assert requests.count("good") == 2


def test_a_damaged_cache_is_fetched_again(mirrors):
    mirrors("good")
    barely("mnist")
    Path("cache/mnist/train-images-idx3-ubyte").write_bytes(b"damaged")
    assert same_weights(barely("mnist"), barely(IMAGES, LABELS))


def test_when_all_mirrors_fail_each_cause_is_named_and_nothing_is_kept(mirrors):
    mirrors("absent", "altered")
    message = refusal("train", "mnist")
    assert all(part in message for part in ("404", "checksum is wrong", "DENSEFIT_DATA"))
    assert not list(Path("cache/mnist").iterdir())


def test_local_data_comes_first(mirrors, monkeypatch, tmp_path):
    requests = mirrors("good")
    (tmp_path / "data").mkdir()
    write_idx(tmp_path / "data" / "mnist", IMAGES[:4, ..., 0], LABELS[:4])
    monkeypatch.setenv("DENSEFIT_DATA", str(tmp_path / "data"))
    assert (barely("mnist", validation=0).metrics["train"]["rows"], requests) == (4, [])
