import asyncio
import json

import httpx
import numpy as np
import pytest
from helpers import churners, command, quick

from densefit.serving.app import create_app


class Served:
    """A model behind the application, which is called without a socket."""

    def __init__(self, model):
        self.model, self.app = model, create_app(model.predictor, model.provenance)

    def client(self):
        return httpx.AsyncClient(transport=httpx.ASGITransport(self.app), base_url="http://test")

    def request(self, method, path, **options):
        async def send():
            async with self.client() as client:
                return await client.request(method, path, **options)

        return asyncio.run(send())

    def post(self, body, **params):
        content = body if isinstance(body, bytes) else json.dumps(body)
        return self.request("POST", "/predict", content=content, params=params)

    def answer(self, body, **params):
        response = self.post(body, **params)
        assert response.status_code == 200, response.text
        return response.json()

    def refusal(self, body, status=422, **params):
        response = self.post(body, **params)
        assert response.status_code == status, response.text
        return response.json()

    def assert_as_command(self, answers, *arguments, but=("notices",)):
        """The answers have the keys and values that `densefit predict --jsonl` writes."""
        self.model.save("served.safetensors")
        result = command("predict", "served.safetensors", "--jsonl", *arguments)
        assert result.exit_code == 0, result.stderr
        for answer, line in zip(answers, result.stdout.splitlines(), strict=True):
            found, expected = (
                {key: value for key, value in each.items() if key not in but}
                for each in (answer, json.loads(line))
            )
            assert list(found) == list(expected)
            for key, value in expected.items():
                is_exact = not isinstance(value, float | dict)
                assert found[key] == (value if is_exact else pytest.approx(value, 1e-4, 1e-5)), key


@pytest.fixture(scope="session")
def serve():
    """Train a small model, with no need of the compiled kernels, and serve it."""
    return lambda *data, **settings: Served(quick(*data, backend="numpy", epochs=2, **settings))


@pytest.fixture(scope="session")
def customers():
    """A table with a column of every kind."""
    # With the seed of `churners`, the dates would rise exactly with its months.
    random, count = np.random.default_rng(1), 300
    days = np.datetime64("2024-01-01") + random.integers(400, size=count)
    return churners(count).assign(
        customer_id=[f"C{number:05}" for number in range(count)],
        joined=[f"{day.item():%d/%m/%Y}" for day in days],
        balance=np.where(random.random(count) < 0.1, np.nan, random.uniform(0, 3000, count)),
        note=random.choice(["a fine visit", "an awful wait", "no wait at all"], count),
        address=[{"city": city} for city in random.choice(["Oslo", "Lima"], count)],
        usage=random.normal(size=(count, 3)).round(2).tolist(),
        extras=[["tv", "phone", "fibre"][: number % 4] for number in range(count)],
    )


@pytest.fixture(scope="session")
def mixed(serve, customers):
    return serve(customers, target="left", text=["note"], id_column="customer_id", folds=2)


@pytest.fixture
def rows(customers):
    return json.loads(customers[:20].drop(columns="left").to_json(orient="records"))


@pytest.fixture(scope="session")
def churn(serve):
    return serve(churners(300), target="left", folds=2, hidden=(64, 64))


@pytest.fixture
def row():
    return {"months": 12, "plan": "monthly", "paperless": "Yes", "shoe": 40.5}
