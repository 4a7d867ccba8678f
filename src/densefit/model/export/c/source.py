"""Assembling the C file from a graph, and refusing a model that cannot be one."""

import textwrap
from pathlib import Path

import jinja2
import numpy as np

import densefit
from densefit.features.pretrained.schema import EncodedImageSchema
from densefit.features.schema import Schema
from densefit.model.export.c import interface, syntax
from densefit.model.export.c.program import LoopWriter, Program, allocate_buffers, pool_name
from densefit.model.export.c.translation import translate
from densefit.support.arrays import slices
from densefit.support.errors import DensefitError, listing
from densefit.support.graph import Graph
from densefit.support.limits import Limit

OPENING = "/* Written by densefit "

# A compiler's time and memory grow with both. At the first limit, GCC needs about 1.5 GB.
CONSTANTS = Limit(5_000_000, "weights and other constants")
OPERATORS = Limit(50_000, "operators")

_STATEMENTS_IN_A_FUNCTION = 32  # Optimisers take more than linear time in a function's length.
_LITERALS_IN_A_LINE = 6
_TEXT_BYTES = 24  # The size of the text struct where pointers have 64 bits.


def refuse_unsupported(schema: Schema) -> None:
    texts = [column.name for column in schema.columns if column.kind == "text"]
    if texts:
        raise DensefitError(
            f"export to C takes no text columns, and this model has {listing(texts)}; "
            "train it without them (--ignore), or export to .onnx"
        )
    if isinstance(schema, EncodedImageSchema):
        raise DensefitError(
            f"export to C cannot hold the pretrained encoder {schema.encoder.name}; "
            "train without --encoder, or export to .onnx"
        )


def render(graph: Graph, metadata: dict[str, str], schema: Schema, path: Path) -> str:
    """The text of the C file, in which every name starts with the stem of `path`."""
    _refuse_large(graph)
    prefix = syntax.snake_case(path.stem, "model")
    inputs = interface.input_fields(graph, schema, prefix)
    outputs = interface.output_fields(graph, metadata, prefix)
    program = Program(prefix)
    translate(
        graph,
        program,
        {name: field.view("input") for name, field in inputs.items()},
        {name: field.view("output") for name, field in outputs.items()},
    )
    pools = allocate_buffers(program.statements)
    writer = LoopWriter(program)
    loops = [writer.loop(statement) for statement in program.statements]
    return _template().render(
        opening=OPENING,
        version=densefit.__version__,
        file=syntax.quoted(path.name)[1:-1],
        prefix=prefix,
        is_table=bool(schema.columns),
        inputs=list(inputs.values()),
        outputs=list(outputs.values()),
        listings=interface.listings(schema, metadata),
        has_text=any(field.dtype == syntax.STRING for field in inputs.values()),
        pools=[_pool_declaration(dtype, size, prefix) for dtype, size in pools.items()],
        workspace_bytes=sum(size * _element_bytes(dtype) for dtype, size in pools.items()),
        helpers=program.helpers,
        tables=writer.tables,
        parts=[loops[piece] for piece in slices(len(loops), _STATEMENTS_IN_A_FUNCTION)],
    )


def _refuse_large(graph: Graph) -> None:
    constants = sum(array.size for array in graph.constants.values())
    for node in graph.nodes:
        # The keys and values of a lookup table are attributes, and become constants in C.
        constants += sum(len(value) for value in node.attributes.values() if type(value) is list)
    try:
        CONSTANTS.check(constants, "this model")
        OPERATORS.check(len(graph.nodes), "this model")
    except DensefitError as error:
        raise DensefitError(
            f"{error} for export to C; train a smaller one, or export to .onnx"
        ) from None


def _element_bytes(dtype: np.dtype) -> int:
    return _TEXT_BYTES if dtype == syntax.TEXT else dtype.itemsize


def _pool_declaration(dtype: np.dtype, size: int, prefix: str) -> str:
    name = f"{pool_name(dtype)}[{size}]"
    return f"{prefix}_text {name}" if dtype == syntax.TEXT else syntax.declaration(dtype, name)


def _constant_declaration(values: np.ndarray, name: str) -> str:
    """An array of strings needs a second `const`, for its pointers."""
    if values.dtype == syntax.STRING:
        return syntax.declaration(values.dtype, f"const {name}")
    return f"const {syntax.declaration(values.dtype, name)}"


def _initialiser(values: np.ndarray) -> str:
    literals = syntax.literals(values)
    lines = (", ".join(literals[piece]) for piece in slices(len(literals), _LITERALS_IN_A_LINE))
    return "{\n    " + ",\n    ".join(lines) + "\n}"


def _comment(text: str) -> str:
    """A comment inside a struct. Words stay whole, so that no escape in them is split."""
    lines = textwrap.wrap(text, 90, break_long_words=False, break_on_hyphens=False)
    return "/* " + "\n     * ".join(lines) + " */"


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("densefit.model.export.c", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "comment": _comment,
        "constant": _constant_declaration,
        "initialiser": _initialiser,
        "type_name": syntax.type_name,
    }
    return environment.get_template("model.c.jinja")
