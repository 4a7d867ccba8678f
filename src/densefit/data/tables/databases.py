"""SQLite, DuckDB and PostgreSQL. Each is opened read-only, and gives the rows of one query."""

import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from densefit.data.adapter import FileSource, SinglePass
from densefit.data.arrow_types import numbers_from_digits
from densefit.data.batches import RawColumn, TableBatch, column_names, rows_per_batch
from densefit.data.passwords import escaped_url
from densefit.support.errors import DensefitError, import_extra, listing, one_line

_TABLES = (
    "SELECT table_schema, table_name FROM information_schema.tables "
    "WHERE table_schema NOT IN ('pg_catalog', 'information_schema')"
)
_POSTGRES_TABLES = f"{_TABLES} UNION ALL SELECT schemaname, matviewname FROM pg_matviews"
_SQLITE_TABLES = (
    "SELECT 'main', name FROM sqlite_master "
    "WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
)
_DUCKDB_ROWS_AT_ONCE = 8192
_POSTGRES_URL = re.compile(r"^postgres(?:ql)?(?:\+\w+)?://")  # SQLAlchemy adds a driver's name.


class Database(SinglePass):
    """The setting `query` is SQL or a table's name. A database with one table needs none."""

    takes_query = True

    def query(self, tables: list[tuple[str, str]]) -> str:
        """`tables` has the schema and the name of each table and view."""
        asked = (self.options.query or "").strip()
        for spell in (str, str.lower):  # The exact name comes first, and then one in another case.
            chosen = [
                (schema, name)
                for schema, name in tables
                if not asked or spell(asked) in (spell(name), spell(f"{schema}.{name}"))
            ]
            if len(chosen) == 1:
                return "SELECT * FROM " + ".".join(map(_quoted, chosen[0]))
        if len(asked.split()) > 1:
            return asked.rstrip("; \n")
        if not tables:
            raise DensefitError("it has no tables")
        names = listing([name for _, name in tables], 20)
        raise DensefitError(f"its tables are {names}; --query takes the name of one, or SQL")

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Give the database's own message in one line."""
        try:
            yield
        except Exception as error:
            cause = one_line(error)
            if "decode to UTF-8" in cause:
                cause += "; give its --encoding"
            # The driver's exception is not shown, since it may quote the password.
            raise DensefitError(f"{self.location}: {cause}") from None


class Sqlite(Database, FileSource):
    def recognises_path(self) -> bool:
        return _has_signature(self.path, b"SQLite format 3\0")

    def fetch(self) -> Iterator[TableBatch]:
        path = self.path.resolve()
        address = f"{path.as_uri()}?mode=ro"
        with ExitStack() as stack:
            # SQLite would create a missing write-ahead log, which a read-only folder forbids.
            uses_log = _has_signature(self.path, b"\2", offset=18)
            if uses_log and not Path(f"{path}-wal").exists():
                address += "&immutable=1"
                stack.enter_context(_without_lock(path))
            database = stack.enter_context(closing(sqlite3.connect(address, uri=True)))
            database.set_authorizer(_deny_other_files)
            if encoding := self.options.encoding:
                database.text_factory = lambda content: content.decode(encoding)
            cursor = database.execute(self.query(database.execute(_SQLITE_TABLES).fetchall()))
            names = column_names(column[0] for column in cursor.description or ())
            while rows := cursor.fetchmany(rows_per_batch(len(names))):
                yield dict(zip(names, map(_typed_if_uniform, zip(*rows))))


class DuckDb(Database, FileSource):
    def recognises_path(self) -> bool:
        return _has_signature(self.path, b"DUCK", offset=8)

    def fetch(self) -> Iterator[TableBatch]:
        duckdb = import_extra("duckdb", "sql")
        settings = {"autoinstall_known_extensions": False}  # It would download them.
        with ExitStack() as stack:
            try:
                database = duckdb.connect(self.path, read_only=True, config=settings)
            except (duckdb.ConnectionException, duckdb.IOException):
                # DuckDB shares no file that is open elsewhere, as in a notebook.
                copy = stack.enter_context(self._copied())
                database = duckdb.connect(copy, read_only=True, config=settings)
            stack.enter_context(database)
            query = self.query(database.execute(_TABLES).fetchall())
            # Even a read-only connection could write another file, by COPY or EXPORT.
            kinds = [statement.type.name for statement in database.extract_statements(query)]
            if kinds == ["MULTI"]:  # Any statement with a PIVOT, which must parse as a subquery.
                database.extract_statements(f"FROM ({query}\n)")
            elif kinds != ["SELECT"]:
                raise DensefitError("the query must be one SELECT, since the database is read-only")
            yield from database.sql(query).to_arrow_reader(_DUCKDB_ROWS_AT_ONCE)

    @contextmanager
    def _copied(self) -> Iterator[str]:
        """A temporary copy of the file, with the latest rows, which are in its write-ahead log."""
        path = self.path.resolve()
        with tempfile.TemporaryDirectory(prefix="densefit-") as folder:
            with _without_lock(path), suppress(FileNotFoundError):
                shutil.copy(path, folder)
                shutil.copy(f"{path}.wal", folder)
            yield str(Path(folder, path.name))


class Postgres(Database):
    def recognises(self) -> bool:
        return isinstance(self.data, str) and bool(_POSTGRES_URL.match(self.data))

    @property
    def name(self) -> str:
        database = re.search(r"://[^/?]*/(\w[\w-]*)", self.location)
        return database[1] if database else "data"

    def fetch(self) -> Iterator[TableBatch]:
        driver = import_extra("adbc_driver_postgresql.dbapi", "sql")
        url = escaped_url(_POSTGRES_URL.sub("postgresql://", str(self.data)))
        with driver.connect(url) as database, database.cursor() as cursor:
            cursor.execute("SET TRANSACTION READ ONLY")
            cursor.execute("SET client_encoding TO 'UTF8'")  # Arrow takes all text to be UTF-8.
            query = self.query(cursor.execute(_POSTGRES_TABLES).fetchall())
            # As a subquery, it cannot end the transaction and so escape from being read-only.
            rows = f"FROM ({query}\n) AS selected"
            schema = cursor.execute(f"SELECT * {rows} LIMIT 0").fetch_arrow_table().schema
            aliases = [f"c{place}" for place in range(len(schema))]
            casts = (_cast_in_postgres(field).format(name) for field, name in zip(schema, aliases))
            cursor.execute(f"SELECT {', '.join(casts)} {rows} ({', '.join(aliases)})")
            for batch in cursor.fetch_record_batch():
                columns = list(map(_from_postgres, batch.columns, schema))
                yield pa.record_batch(columns, schema.names)


def _has_signature(path: Path, signature: bytes, offset: int = 0) -> bool:
    """Files of both engines are often called .db, so the name cannot tell them apart."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(len(signature)) == signature


@contextmanager
def _without_lock(path: Path) -> Iterator[None]:
    """Rows that are read without the engine's lock count only if nobody wrote meanwhile."""
    before = path.stat().st_mtime_ns
    yield
    if path.stat().st_mtime_ns != before:
        raise DensefitError("it changed while it was being read; try again")


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _deny_other_files(action: int, *_details: object) -> int:
    """Even a read-only connection could write another file, by ATTACH or VACUUM INTO."""
    return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK


def _cast_in_postgres(field: pa.Field) -> str:
    """The driver gives a type that Arrow lacks as raw bytes, so the server converts it first."""
    if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type):
        return "CASE WHEN isfinite({0}) THEN {0} END"
    if _type_of(field) == "money":
        return "{}::numeric::float8"
    if _type_of(field) == "_numeric":
        return "{}::float8[]"
    return "{}::text" if isinstance(field.type, pa.BaseExtensionType) else "{}"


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
