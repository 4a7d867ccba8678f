"""The table and the picture that a search or a curve leaves in its folder."""

import csv
import io
from pathlib import Path

from densefit.report.outcome import Section
from densefit.report.pictures import contact_sheet
from densefit.support.files import write_file


def write_section(folder: Path, stem: str, section: Section) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([section.header, *section.rows])
    write_file(folder / f"{stem}.csv", text.getvalue())
    write_file(folder / f"{stem}.png", contact_sheet(section.figures))
