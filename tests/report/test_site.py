"""The manual's site works in a real browser: from its folder, from a server, and on a phone."""

import functools
import http.server
import threading
from pathlib import Path

import pytest
from helpers import skip_without

SITE = Path(__file__).resolve().parents[2] / "build" / "site"
PHONE = {"width": 375, "height": 800}
ADDRESSES = "(links) => links.map((link) => link.href)"
# The text of each cell that is too narrow for a sentence, off the screen, or without its heading.
ILLEGIBLE_CELLS = """() => [...document.querySelectorAll("article td:not(:empty)")]
  .filter((cell) => {
    const box = cell.getBoundingClientRect();
    const heading = cell.closest("table").rows[0].cells[cell.cellIndex].textContent;
    const isHeaded = getComputedStyle(cell, "::before").content !== "none";
    return box.width < 250 || box.left + cell.scrollWidth > innerWidth || (heading && !isHeaded);
  })
  .map((cell) => cell.textContent)"""


@pytest.fixture(scope="module")
def folder():
    if not (SITE / "index.html").exists():
        skip_without("the site that `make docs` builds")
    return SITE.as_uri()


@pytest.fixture(scope="module")
def server(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=SITE)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as served:
        threading.Thread(target=served.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{served.server_port}"
        served.shutdown()


@pytest.fixture
def page(browser):
    """A page that may raise no error, and may load nothing from another host."""
    faults = []

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    with browser.new_page() as opened:
        opened.route(lambda url: not url.startswith(("file:", "http://127.0.0.1:")), refuse)
        opened.on("pageerror", lambda error: faults.append(error.message))
        yield opened
    assert faults == []


@pytest.mark.parametrize("origin", ["folder", "server"])
def test_search_finds_options_and_functions(page, origin, request):
    root = request.getfixturevalue(origin)
    page.goto(f"{root}/reference/settings.html")
    box = page.locator(".md-search__input")
    for query, wanted, among_first in [
        ("--decide", "how-to/thresholds.html", 5),
        ("train()", "reference/api/training.html", 1),
        ("--checkpoint-every", "reference/settings.html", 5),
        ("model.predict_interval", "reference/api/model.html", 10),
    ]:
        box.fill(query)
        box.press("End")  # The theme searches when a key is released.
        word = query.strip("-()").split(".")[-1][:5]
        links = page.locator(f'.md-search-result__link[href^="{root}/{wanted}"]')
        links.locator("mark", has_text=word).first.wait_for(state="attached")
        leading = page.locator(".md-search-result__item > a").evaluate_all(ADDRESSES)
        assert any(wanted in address for address in leading[:among_first]), query


def test_equations_are_drawn_with_no_network(page, folder):
    page.set_viewport_size(PHONE)
    page.goto(f"{folder}/tutorials/backpropagation.html")
    assert page.locator("math[display=block]").count() >= 4
    above, below = page.locator("math[display=block] mfrac").first.locator("> *").all()
    assert above.bounding_box()["y"] < below.bounding_box()["y"]
    assert not any(
        "\\" in text or "$" in text for text in page.locator("p, math").all_text_contents()
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_every_table_is_legible_on_a_phone(page, folder):
    page.set_viewport_size(PHONE)
    paths = [path for path in sorted(SITE.rglob("*.html")) if "<table>" in path.read_text("utf-8")]
    assert SITE / "reference" / "settings.html" in paths
    for path in paths:
        page.goto(path.as_uri())
        assert page.evaluate(ILLEGIBLE_CELLS) == [], path
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path
