"""What kind of data a name stands for, with no download, no connection and no long read."""

from densefit.data.adapter import TableFile
from densefit.data.images.folder import PictureFolder
from densefit.data.images.image_sets import ImageSet, ImageSetFile
from densefit.data.images.pixel_table import PixelColumns
from densefit.data.sources import NamedSet, open_source


def is_table(data: str) -> bool:
    return open_source(data).is_table


def has_images(data: str) -> bool | None:
    """Whether the data is images, or None if only reading all of it would tell."""
    source = open_source(data)
    if isinstance(source, NamedSet):
        return data != "moons"
    if isinstance(source, PictureFolder | ImageSet | ImageSetFile):
        return True
    if isinstance(source, TableFile) and source.is_table:
        first_rows = next(source.uniform_batches(), None)
        if isinstance(first_rows, dict):
            return PixelColumns.find(source.table_of([first_rows])) is not None
    return False if source.is_table else None
