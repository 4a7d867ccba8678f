"""A password reaches its own host, and appears in no message and no file."""

import traceback
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import numpy as np
import pytest
from helpers import command, people, quick

import densefit

SECRET = "Zq8hunter"


@pytest.fixture
def connections(monkeypatch):
    """The URLs that the driver is given. It connects to nothing, and its error quotes them."""
    urls = []

    def connect(url):
        urls.append(url)
        raise RuntimeError(f'could not connect to "{url}"')

    monkeypatch.setattr("adbc_driver_postgresql.dbapi.connect", connect)
    return urls


def failure(work, *arguments, **settings):
    with pytest.raises(densefit.DensefitError) as error:
        work(*arguments, **settings)
    return "".join(traceback.format_exception(error.value))


def test_the_driver_gets_each_part_of_a_url_in_its_place(connections):
    random = np.random.default_rng(0)
    for _ in range(300):
        password = "".join(random.choice(list("p1@/:?#= é'"), 3)) + SECRET
        written = quote(password, safe="") if random.random() < 0.3 else password
        user = str(random.choice(["ada", "ada@corp.invalid"]))
        host = str(random.choice(["db.invalid", "db.invalid:5432", "[::1]:5432"]))
        login, parameters = [
            (f"{user}:{written}@", {}),
            (f"{user}:{written}@", {"application_name": "bo@corp.invalid"}),
            (f"{user}:{written}@", {"sslpassword": f"key@{SECRET}"}),
            ("", {"user": user, "password": written}),
            ("", {"password": written, "user": user}),
        ][random.integers(5)]
        query = "&".join(f"{name}={value}" for name, value in parameters.items())
        url = f"postgresql://{login}{host}/shop{'?' if query else ''}{query}"
        assert SECRET not in failure(densefit.train, url)
        sent = urlsplit(connections.pop())
        assert (sent.netloc.rpartition("@")[2], sent.path) == (host, "/shop")
        assert sent.geturl().count("@") == bool(login)
        found = {"user": unquote(sent.username or "")} | dict(parse_qsl(sent.query))
        assert found == parameters | {"user": user, "password": password}


def test_a_url_with_two_readings_is_sent_nowhere(connections):
    said = failure(densefit.train, f"postgresql://ada:{SECRET}@db.invalid/shop@corp.invalid")
    assert "%40" in said and SECRET not in said
    assert not connections


@pytest.fixture(scope="module")
def model():
    return quick(people(), epochs=1)


@pytest.mark.parametrize(
    "address",
    [
        f"postgresql://ada:a@b/ {SECRET}@db.invalid/shop",
        f"host=db.invalid password='a {SECRET}' dbname=shop",
    ],
)
def test_an_address_in_the_wrong_place_is_not_shown(address, model, connections):
    model.save("model")
    people().to_csv("t.csv", index=False)
    said = [
        failure(densefit.train, address),
        failure(densefit.train, Path(address)),
        failure(densefit.load, address),
        failure(model.predict, Path(address)),
        failure(model.save, address),
    ]
    for setting in ("config", "resume", "out", "target", "test", "task"):
        said.append(failure(densefit.train, "t.csv", **{setting: address}))
    for line in (
        [address],
        ["train", "t.csv", address],
        ["train", "t.csv", "--epochs", address],
        ["predict", address, "t.csv"],
        ["predict", "model", "t.csv", "--out", address],
        ["predict", "model", "t.csv", "--save-seen", address],
        ["serve", address],
    ):
        result = command(*line)
        assert result.exit_code
        said.append(result.output)
    assert not [text for text in said if SECRET in text]
    assert sorted(path.name for path in Path().iterdir()) == ["model", "t.csv"]
