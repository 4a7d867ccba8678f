"""The manual's examples and the notebooks run as they are written."""

import math
import pkgutil
import re
import shlex
import subprocess

import nbclient
import nbformat
import pytest
from helpers import ROOT, command, real_data, start_command

from densefit.model.settings.config import SETTINGS
from tools.examples import EXAMPLE, NOTEBOOKS, PAGES, run_examples, shown_output
from tools.figures import differing_lines, without_figures


@pytest.fixture
def run_command():
    """Run densefit in this process. What is left running must stop cleanly afterwards."""
    background = []

    def run(line):
        program, *arguments = shlex.split(line)
        if program != "densefit":
            return subprocess.check_output(line, shell=True, text=True)
        if arguments[-1] == "&":
            background.append(start_command(*arguments[:-1]))
            return ""
        result = command(*arguments)
        assert result.exit_code == 0, result.stderr
        return result.output

    yield run
    for process in background:
        process.terminate()
        _, errors = process.communicate(timeout=60)
        assert process.returncode == 0, errors


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text())],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_examples(page, run_command):
    """A page's output may have been stored on another machine, where training ends elsewhere."""
    stored = page.read_text("utf-8")
    new = run_examples(stored, run_command, real_data)
    assert "```text\n```" not in new
    # Standard output and standard error interleave differently here than in a terminal.
    before = sorted(shown_output(stored), key=without_figures)
    after = sorted(shown_output(new), key=without_figures)
    # What a time budget buys depends on the machine's load, so only the words are compared then.
    is_timed = any(re.search(r"--time |\btime=", found[0]) for found in EXAMPLE.finditer(stored))
    differing = differing_lines(before, after, share=0.25, floor=math.inf if is_timed else 0.1)
    assert len(differing) <= (len(before) + len(after)) / 5, "\n".join(differing)


def test_the_links_of_the_readme_lead_somewhere():
    """`make docs` checks the links of the other pages."""
    targets = re.findall(r"\]\((?!https:)([^)#]+)", (ROOT / "README.md").read_text())
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []


def test_the_settings_page_matches_config():
    rows = re.findall(
        r"^\| `(\w+)` \|.*\| (.*) \|$",
        (ROOT / "docs/reference/settings.md").read_text(),
        re.MULTILINE,
    )
    assert dict(rows) == {name: setting.description for name, setting in SETTINGS.items()}


def test_the_architecture_page_names_code_that_exists():
    text, source = (ROOT / "docs/explanation/architecture.md").read_text(), ROOT / "src/densefit"
    for path in re.findall(r"`([\w/]+\.py)`", text):
        assert (ROOT / path if path.startswith("tests/") else source / path).exists(), path
    steps = re.findall(r"^\| \w\. .*? \| `([\w.]+)` \| `([\w/]+)\.py` \|", text, re.MULTILINE)
    assert len(steps) == len(re.findall(r"^\| \w\. ", text, re.MULTILINE)) > 0
    for function, path in steps:
        module = path.removesuffix("/__init__").replace("/", ".")
        assert callable(pkgutil.resolve_name(f"densefit.{module}:{function}"))


def count_plots(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return sum("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebooks_run_and_are_stored_with_their_outputs(path, monkeypatch):
    if path.stem == "cifar10":
        real_data("cifar-10-batches-bin")
    monkeypatch.setenv("DENSEFIT_TUTORIAL", "small")
    notebook = nbformat.read(path, as_version=4)
    assert count_plots(notebook) >= 6
    assert count_plots(nbclient.execute(notebook)) >= 6
