"""Reading files for a trained model, a chunk at a time, so that memory does not grow with rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from densefit.data.options import ReadOptions
from densefit.data.streams import Chunk, open_streams
from densefit.features.encoded import Encoded
from densefit.features.schema import Schema
from densefit.support.notices import Notes
from densefit.support.thread_pool import ahead


@dataclass
class EncodedFiles:
    """Iterating yields each chunk with its encoded rows, and fills in the last two fields."""

    schema: Schema
    sources: Sequence[str]
    options: ReadOptions
    file_notes: Notes = field(default_factory=Notes)  # About how the files were opened.
    cell_notices: list[str] = field(default_factory=list)  # About cells unlike training's.

    def __iter__(self) -> Iterator[tuple[Chunk, Encoded]]:
        schema = self.schema
        streams = open_streams(
            self.sources, self.options, schema.template, schema.id_column, self.file_notes
        )
        for chunks in streams:
            reader = schema.reader(schema.take(chunk.inputs) for chunk in ahead(chunks()))
            for chunk in ahead(chunks()):
                taken = schema.take(chunk.inputs)
                rows = reader.encode(taken)
                # A file that holds a single image has an id for each row of pixels, but needs one.
                yield Chunk(chunk.id_name, chunk.ids[: len(rows)], taken), rows
            for notice in reader.notices():
                if notice not in self.cell_notices:
                    self.cell_notices.append(notice)
