"""Run the manual's examples, and write what they print into the pages. This is `make examples`.

A page's `console` and `python` blocks run in order, in an empty folder with the sample files. A
command's output is kept if the page already shows some below it. A Python block's output is kept if
a `text` block follows it. `sh` blocks do not run. An output with a line `...` is an excerpt, and
stays one.
"""

import contextlib
import difflib
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import nbclient
import nbformat
from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
NOTEBOOKS = sorted((ROOT / "docs").rglob("*.ipynb"))
EXAMPLE = re.compile(
    r"```console\n(?P<session>.*?)```"
    r"|```python\n(?P<code>.*?)```(?P<printed>\n\n```text\n.*?```)?",
    re.DOTALL,
)
SAMPLES = ("tables/penguins.csv", "suite/classification/telco_churn.csv.gz")
_COMMAND = re.compile(r"^\$ (?P<line>.*)\n(?P<output>(?:(?!\$ ).*\n)*)", re.MULTILINE)


def run_examples(text: str, run_command: Callable[[str], str], find: Callable[[str], Path]) -> str:
    """Run a page's examples in the current folder, and return the page with their output.

    `run_command` returns what a command line prints, and `find` locates one of the `SAMPLES`.
    """
    for sample in SAMPLES:
        if Path(sample).name in text:
            shutil.copy(find(sample), ".")
    Image.linear_gradient("L").save("seven.jpg")
    variables: dict[str, object] = {}

    def rerun_command(command: re.Match[str]) -> str:
        # Only a machine's first run says this.
        output = re.sub(r"Compiling kernels.*\n", "", run_command(command["line"]))
        return f"$ {command['line']}\n{_shown_like(command['output'], output)}"

    def rerun(example: re.Match[str]) -> str:
        if example["session"]:
            return f"```console\n{_COMMAND.sub(rerun_command, example['session'])}```"
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(example["code"], variables)
        shown = f"\n\n```text\n{printed.getvalue()}```" if example["printed"] else ""
        return f"```python\n{example['code']}```{shown}"

    return EXAMPLE.sub(rerun, text)


def shown_output(text: str) -> list[str]:
    """The lines of output that a page shows."""
    lines = []
    for example in EXAMPLE.finditer(text):
        for command in _COMMAND.finditer(example["session"] or ""):
            lines += command["output"].splitlines()
        if example["printed"]:
            lines += example["printed"].strip().splitlines()[1:-1]
    return [line for line in lines if line.strip() not in ("", "...")]


def _shown_like(old: str, new: str) -> str:
    """The whole new output, none of it, or the lines that are closest to those of an excerpt."""
    if old and "...\n" not in old:
        return new
    choices = [*new.splitlines(keepends=True), "...\n"]
    lines = old.splitlines(keepends=True)
    return "".join(difflib.get_close_matches(line, choices, n=1, cutoff=0)[0] for line in lines)


@contextlib.contextmanager
def _shell() -> Iterator[Callable[[str], str]]:
    """Yield a function that runs a command line. One that ends in `&` is stopped at the end."""
    with contextlib.ExitStack() as background:

        def run(line: str) -> str:
            if line.endswith("&"):
                background.callback(subprocess.Popen(f"exec {line[:-1]}", shell=True).terminate)
                return ""
            output = subprocess.check_output(line, shell=True, stderr=subprocess.STDOUT, text=True)
            return re.sub(r" +$", "", output, flags=re.MULTILINE)

        yield run


def _refresh_page(path: Path) -> None:
    data = Path(os.environ["DENSEFIT_DATA"])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), _shell() as run:
        path.write_text(run_examples(path.read_text("utf-8"), run, data.joinpath), "utf-8")


def _refresh_notebook(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, record_timing=False, coalesce_streams=True)
    for cell in (each for each in notebook.cells if each.cell_type == "code"):
        cell.outputs = [each for each in cell.outputs if each.get("name") != "stderr"]
        # Other people's photographs are not ours to hand out, so their plots are not stored.
        if "photographs" in cell.metadata.get("tags", ()):
            cell.outputs = [each for each in cell.outputs if each.output_type == "stream"]
    nbformat.write(notebook, path)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for path in [Path(each).resolve() for each in sys.argv[1:]] or [*PAGES, *NOTEBOOKS]:
        print(path.relative_to(ROOT), flush=True)
        (_refresh_notebook if path.suffix == ".ipynb" else _refresh_page)(path)
