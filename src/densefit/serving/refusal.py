"""The error that a client gets for a request that cannot be answered, and the limits on one."""

from http import HTTPStatus

from densefit.support.errors import DensefitError
from densefit.support.limits import Limit

BODY = Limit(16 * 2**20, "bytes")
ROWS = Limit(10_000, "rows")
EXPLAINED_ROWS = Limit(1000, "rows to explain")
# A value such as [] takes three bytes of a body, but over twenty times as many once it is decoded.
VALUES = Limit(500_000, "JSON values in one row or object")
PIXELS = Limit(50_000_000, "pixels")  # In all the picture files of one request.
TEXT = Limit(100_000, "characters")
# Numbers and categories are matched by regular expressions, which are slow on a very long cell.
CELL = Limit(2000, "characters")
QUANTILES = Limit(99, "quantiles")
LARGEST_NUMBER = 1e30  # The features are float32, which ends at 3e38.
# A client has so many seconds for its headers, and for each piece of its body or of its reply.
CLIENT_SECONDS = 30
PIECE_BYTES = 2**20


class Refusal(DensefitError):
    """What is wrong with a request, and where. `row` is an index from 0."""

    def __init__(
        self,
        cause: str,
        status: int = HTTPStatus.UNPROCESSABLE_ENTITY,
        *,
        row: int | None = None,
        column: str | None = None,
    ) -> None:
        super().__init__(cause)
        self.status = status
        self.row = row
        self.column = column

    @classmethod
    def of(cls, error: DensefitError) -> "Refusal":
        return error if isinstance(error, Refusal) else cls(str(error))

    @classmethod
    def over(cls, limit: Limit) -> "Refusal":
        cause = f"the request has more than {limit.most:,} {limit.unit}, which is the limit"
        return cls(cause, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)

    def in_row(self, row: int) -> "Refusal":
        return Refusal(str(self), self.status, row=row, column=self.column)

    def as_json(self) -> dict[str, object]:
        place = "" if self.row is None else f"row {self.row}: "
        return {"error": f"{place}{self}", "row": self.row, "column": self.column}


def check_size(limit: Limit, count: float) -> None:
    """Refuse a request that is over one of its limits."""
    if count > limit.most:
        raise Refusal.over(limit)
