"""SQLite, DuckDB and PostgreSQL. Each is opened read-only, and gives the rows of one query."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc

from densefit.data.adapter import FileSource, SinglePass, Source
from densefit.data.arrow_types import numbers_from_digits
from densefit.data.batches import RawColumn, TableBatch, column_names, rows_per_batch
from densefit.data.passwords import split_password
from densefit.support.errors import DensefitError, import_extra, listing

_TABLES = (
    "SELECT table_schema, table_name FROM information_schema.tables "
    "WHERE table_schema NOT IN ('pg_catalog', 'information_schema')"
)
_SQLITE_TABLES = (
    "SELECT 'main', name FROM sqlite_master "
    "WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
)
_DUCKDB_ROWS_AT_ONCE = 8192
_POSTGRES_URL = re.compile(r"^postgres(?:ql)?(?:\+\w+)?://")  # SQLAlchemy adds a driver's name.


class Database(Source):
    """The setting `query` is SQL or a table's name. A database with one table needs none."""

    is_table = takes_query = True

    def query(self, tables: list[tuple[str, str]]) -> str:
        """`tables` has the schema and the name of each table and view."""
        asked, names = (self.options.query or "").strip(), [name for _, name in tables]
        chosen = [each for each in tables if asked in ("", each[1], ".".join(each))]
        if len(chosen) == 1:
            return "SELECT * FROM " + ".".join('"' + n.replace('"', '""') + '"' for n in chosen[0])
        if len(asked.split()) > 1:
            return asked.rstrip("; \n")
        raise DensefitError(
            f"its tables are {listing(names, 20)}; --query takes the name of one, or SQL"
            if tables
            else "it has no tables"
        )

    def naming_errors(self) -> AbstractContextManager[None]:
        return _naming_errors(str(self.data))


@contextmanager
def _naming_errors(url: str) -> Iterator[None]:
    """Give the database's own message in one line. It may quote the URL, password and all."""
    location, password = split_password(url)
    try:
        yield
    except Exception as error:
        cause = str(error)
        for secret in (password, unquote(password), _escaped(password)) if password else ():
            cause = cause.replace(secret, "***")
        failure = DensefitError(f"{location}: {' '.join(cause.split()) or type(error).__name__}")
    else:
        return
    raise failure  # Outside the handler, so that no traceback shows the driver's exception.


class _DatabaseFile(Database, FileSource):
    def _starts_with(self, signature: bytes, offset: int = 0) -> bool:
        """Files of both engines are often called .db, so the name cannot tell them apart."""
        if not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            return file.read(offset + len(signature))[offset:] == signature


class Sqlite(_DatabaseFile):
    def recognises_path(self) -> bool:
        return self._starts_with(b"SQLite format 3\0")

    def batches(self) -> Iterator[TableBatch]:
        address = f"{self.path.resolve().as_uri()}?mode=ro"
        with closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as database:
            # Even a read-only connection could write another file, by ATTACH or VACUUM INTO.
            database.set_authorizer(
                lambda action, *_: sqlite3.SQLITE_DENY * (action == sqlite3.SQLITE_ATTACH)
            )
            cursor = database.execute(self.query(database.execute(_SQLITE_TABLES).fetchall()))
            names = column_names(each[0] for each in cursor.description or ())
            while rows := cursor.fetchmany(rows_per_batch(len(names))):
                yield dict(zip(names, map(_typed_if_uniform, zip(*rows))))


class DuckDb(_DatabaseFile):
    def recognises_path(self) -> bool:
        return self._starts_with(b"DUCK", offset=8)

    def batches(self) -> Iterator[TableBatch]:
        duckdb = import_extra("duckdb", "sql")
        settings = {"autoinstall_known_extensions": False}  # It would download them.
        with duckdb.connect(str(self.path), read_only=True, config=settings) as database:
            query = self.query(database.execute(_TABLES).fetchall())
            # Even a read-only connection could write another file, by COPY or EXPORT.
            if [each.type.name for each in database.extract_statements(query)] != ["SELECT"]:
                raise DensefitError("the query must be one SELECT, since the database is read-only")
            yield from database.sql(query).to_arrow_reader(_DUCKDB_ROWS_AT_ONCE)


class Postgres(Database, SinglePass):
    def recognises(self) -> bool:
        return isinstance(self.data, str) and bool(_POSTGRES_URL.match(self.data))

    @property
    def name(self) -> str:
        database = re.search(r"://[^/?]*/(\w[\w-]*)", self.location)
        return database[1] if database else "data"

    def fetch(self) -> Iterator[pa.RecordBatch]:
        driver = import_extra("adbc_driver_postgresql.dbapi", "sql")
        url, password = split_password(_POSTGRES_URL.sub("postgresql://", str(self.data)))
        url += f"{'&' if '?' in url else '?'}password={_escaped(password)}" if password else ""
        with driver.connect(url) as database, database.cursor() as cursor:
            cursor.execute("SET TRANSACTION READ ONLY")
            query = self.query(cursor.execute(_TABLES).fetchall())
            # As a subquery, it cannot end the transaction and so escape from being read-only.
            rows = f"FROM ({query}\n) AS selected"
            schema = cursor.execute(f"SELECT * {rows} LIMIT 0").fetch_arrow_table().schema
            aliases = [f"c{place}" for place in range(len(schema))]
            casts = (_cast_in_postgres(field).format(name) for field, name in zip(schema, aliases))
            cursor.execute(f"SELECT {', '.join(casts)} {rows} ({', '.join(aliases)})")
            for batch in cursor.fetch_record_batch():
                yield pa.record_batch(
                    list(map(_from_postgres, batch.columns, schema)), schema.names
                )


def _cast_in_postgres(field: pa.Field) -> str:
    """The driver gives a type that Arrow lacks as raw bytes, so the server converts it first."""
    if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type):
        return "CASE WHEN isfinite({0}) THEN {0} END"
    usual = "{}::text" if isinstance(field.type, pa.BaseExtensionType) else "{}"
    return {"money": "{}::numeric::float8", "_numeric": "{}::float8[]"}.get(_type_of(field), usual)


def _from_postgres(column: pa.Array, field: pa.Field) -> pa.Array:
    if _type_of(field) != "numeric":
        return column
    is_whole = not pc.any(pc.match_substring_regex(column, r"[^-\d]")).as_py()
    return numbers_from_digits(column, is_whole)


def _type_of(field: pa.Field) -> str:
    return (field.metadata or {}).get(b"POSTGRESQL:type", b"").decode()


def _typed_if_uniform(cells: tuple[object, ...]) -> RawColumn:
    """SQLite gives each cell its own type."""
    with suppress(pa.ArrowException):
        return pa.array(cells)
    return list(cells)


def _escaped(password: str) -> str:
    return quote(unquote(password), safe="")
