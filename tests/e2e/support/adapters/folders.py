"""A directory with no table in it yet, at a location that the catalog's gateway allows."""

from support.file_formats import encode
from support.sample_tables import tuples


class Folder:
    """In a statement, `$DB` stands for the test's database and `$DIR` for this directory."""

    def __init__(self, database):
        self.database, self.server, self.store = database, database.server, database.catalog.store
        self.key = f"allowed/{database.name}"
        self.url = f"{self.store.url}/{self.key}"

    def put(self, path, content):
        self.store.put(f"{self.key}/{path}", content.encode() if isinstance(content, str) else content)

    def write(self, path, kind="parquet", **columns):
        self.put(path, encode(kind, columns))

    def contents(self):
        return self.store.contents(self.key)

    def expand(self, statement):
        return statement.replace("$DB", self.database.name).replace("$DIR", self.url)

    def rows(self, statement):
        return self.server.rows(self.expand(statement))

    def tuples(self, statement):
        return tuples(self.server.sql(self.expand(statement)))

    def error(self, statement):
        return self.server.error(self.expand(statement))

    def tables(self):
        return sorted(self.server.column(self.expand("SHOW TABLES IN $DB"), "table_name"))

    def columns(self, table="t"):
        """Return the Arrow type of each column, by name."""
        schema = self.server.sql(self.expand(f"SELECT * FROM $DB.{table} LIMIT 0")).schema
        return {field.name: str(field.type) for field in schema}

    def properties(self, table="t"):
        return dict(self.tuples(f"SHOW TBLPROPERTIES $DB.{table}"))

    def repaired_rows(self, table="t"):
        self.rows(f"MSCK REPAIR TABLE $DB.{table}")
        return self.tuples(f"SELECT * FROM $DB.{table} ORDER BY 1")

    def discover(self, more=""):
        """Return the row of each table, by its name within the database."""
        rows = self.rows(f"CALL sys.discover_tables(location => '$DIR', database => '$DB'{more})")
        return {row["table_name"].partition(".")[2]: row for row in rows}
