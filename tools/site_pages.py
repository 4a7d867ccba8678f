"""MkDocs hooks that add the pages which are not Markdown files in docs/.

Those are the notebooks, with the outputs that `make examples` stored in them, and the changelog.
Equations become MathML, which browsers draw with no script and no network.
"""

import html
import re
from collections.abc import Iterator
from pathlib import Path

import nbformat
from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

CHANGELOG = Path(__file__).parent.parent / "CHANGELOG.md"
# The arithmatex extension leaves an equation as LaTeX between \( and \), or \[ and \].
EQUATION = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


class NotebookPage(File):
    def is_documentation_page(self) -> bool:
        return True

    @property
    def content_string(self) -> str:
        notebook = nbformat.read(self.abs_src_path, as_version=4)
        return "\n\n".join(block for cell in notebook.cells for block in _markdown(cell))


def _markdown(cell: nbformat.NotebookNode) -> Iterator[str]:
    yield cell.source if cell.cell_type == "markdown" else f"```python\n{cell.source}\n```"
    for output in cell.get("outputs", ()):
        data = output.get("data", {})
        if "image/png" in data:
            yield f"![The plot from the code above](data:image/png;base64,{data['image/png']})"
        else:
            yield f"```text\n{(output.get('text') or data['text/plain']).rstrip()}\n```"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for file in [each for each in files if each.src_uri.endswith(".ipynb")]:
        files.remove(file)
        files.append(
            NotebookPage(file.src_uri, config.docs_dir, config.site_dir, config.use_directory_urls)
        )
    changelog = CHANGELOG.read_text("utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "changelog.md", content=changelog))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Nearly every page says "train", so a search would bury the function of that name."""
    if "::: densefit.train\n" in markdown:
        page.meta["search"] = {"boost": 2}
    return markdown


def on_page_content(content: str, **_: object) -> str:
    return EQUATION.sub(_as_mathml, content)


def _as_mathml(match: re.Match[str]) -> str:
    tag, latex = match.groups()
    display = "block" if tag == "div" else "inline"
    return f'<{tag} class="equation">{convert(html.unescape(latex), display=display)}</{tag}>'
