"""The manual's examples and the notebooks run as they are written."""

import pkgutil
import re
import shlex
import shutil

import nbclient
import nbformat
import pytest
from helpers import ROOT, command, real_data, start_command
from PIL import Image

from densefit.settings.config import SETTINGS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"```(python|console)\n(.*?)```", re.DOTALL)


@pytest.fixture
def background():
    """The commands that a page leaves running, which must then stop cleanly."""
    yield (processes := [])
    for process in processes:
        process.terminate()
        _, errors = process.communicate(timeout=60)
        assert process.returncode == 0, errors


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda p: p.name
)
def test_examples(page, background):
    text, variables = page.read_text(), {}
    if "penguins.csv" in text:
        shutil.copy(real_data("tables/penguins.csv"), ".")
    if "telco_churn.csv.gz" in text:
        shutil.copy(real_data("suite/classification/telco_churn.csv.gz"), ".")
    Image.linear_gradient("L").save("seven.jpg")
    for language, code in EXAMPLE.findall(text):
        if language == "python":
            exec(code, variables)
        for line in code.splitlines() if language == "console" else ():
            arguments = shlex.split(line.removeprefix("$ densefit "))
            if arguments[-1] == "&":
                background.append(start_command(*arguments[:-1]))
            else:
                result = command(*arguments)
                assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_settings_page_matches_config():
    rows = re.findall(
        r"^\| `(\w+)` \|.*\| (.*) \|$", (ROOT / "docs/settings.md").read_text(), re.MULTILINE
    )
    assert dict(rows) == {name: setting.description for name, setting in SETTINGS.items()}


def test_the_architecture_page_names_code_that_exists():
    text, source = (ROOT / "docs/architecture.md").read_text(), ROOT / "src/densefit"
    for path in re.findall(r"`([\w/]+\.py)`", text):
        assert (ROOT / path if path.startswith("tests/") else source / path).exists(), path
    steps = re.findall(r"^\| \d+\. .*? \| `([\w.]+)` \| `([\w/]+)\.py` \|", text, re.MULTILINE)
    assert len(steps) == len(re.findall(r"^\| \d+\. ", text, re.MULTILINE)) > 0
    for function, path in steps:
        module = path.removesuffix("/__init__").replace("/", ".")
        assert callable(pkgutil.resolve_name(f"densefit.{module}:{function}"))


@pytest.mark.parametrize("name", ["backpropagation", "cifar10"])
def test_notebooks(name, monkeypatch):
    if name == "cifar10":
        real_data("cifar-10-batches-bin")
    monkeypatch.setenv("DENSEFIT_TUTORIAL", "small")
    notebook = nbclient.execute(nbformat.read(ROOT / f"examples/{name}.ipynb", as_version=4))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 6
