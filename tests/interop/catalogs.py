"""One way to set up and inspect a table on every kind of catalog, through that catalog's own API."""

import json
import posixpath
import shutil
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field
from io import BytesIO
from itertools import count
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pymetastore.hive_metastore import ttypes

import hive
from glue import moto
from operations import fetch, serve

COLUMNS = {"id": "bigint", "note": "string"}
QL = "org.apache.hadoop.hive.ql.io"
# The input format, the output format and the SerDe.
PARQUET = (hive.PARQUET["inputFormat"], hive.PARQUET["outputFormat"], hive.PARQUET["serdeInfo"].serializationLib)
ORC = (f"{QL}.orc.OrcInputFormat", f"{QL}.orc.OrcOutputFormat", f"{QL}.orc.OrcSerde")
TEXT = (
    "org.apache.hadoop.mapred.TextInputFormat",
    f"{QL}.HiveIgnoreKeyTextOutputFormat",
    "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe",
)
numbers = count()


def parquet(**columns):
    pq.write_table(pa.table(columns), sink := BytesIO())
    return sink.getvalue()


class Disk:
    def __init__(self, base, scheme=""):
        self.base, self.url = base, f"{scheme}{base}"

    def put(self, path, content):
        """A path that ends in `/` is an empty directory."""
        (self.base / posixpath.dirname(path)).mkdir(parents=True, exist_ok=True)
        if not path.endswith("/"):
            (self.base / path).write_bytes(content)

    def remove(self, path):
        shutil.rmtree(self.base / path) if (self.base / path).is_dir() else (self.base / path).unlink()

    def contents(self, folder):
        found = {str(path.relative_to(self.base / folder)): path for path in (self.base / folder).rglob("*")}
        files = {name: (path.stat().st_mtime_ns, path.read_bytes()) for name, path in found.items() if path.is_file()}
        return files | {f"{name}/": None for name in found.keys() - files.keys()}


class Bucket:
    url = "s3://lake"

    def __init__(self, s3):
        self.client = s3.client()

    def put(self, path, content):
        self.client.put_object(Bucket="lake", Key=path, Body=content)

    def entries(self, prefix):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket="lake", Prefix=prefix)
        return [entry for page in pages for entry in page.get("Contents", [])]

    def remove(self, path):
        for key in [entry["Key"] for entry in self.entries(f"{path}/")] or [path]:
            self.client.delete_object(Bucket="lake", Key=key)

    def contents(self, folder):
        return {it["Key"][len(folder) + 1 :]: (it["LastModified"], it["ETag"]) for it in self.entries(f"{folder}/")}


@dataclass
class Stored:
    """A partition in its catalog. `figures` counts its files, bytes and rows. `descriptor` has no location."""

    figures: tuple
    location: str | None = None
    parameters: dict = field(default_factory=dict)
    descriptor: object = None

    @classmethod
    def in_hive_terms(cls, location, parameters, descriptor):
        figures = {name: parameters.get(name) for name in ("numFiles", "totalSize", "numRows")}
        others = {key: value for key, value in parameters.items() if key not in [*figures, "transient_lastDdlTime"]}
        return cls(tuple(text and int(text) for text in figures.values()), location, others, descriptor)


class Paimon:
    """The embedded catalog of `owner`, by its REST API. `server` is that gateway, or another that is its client."""

    null = "__DEFAULT_PARTITION__"

    def __init__(self, owner):
        self.owner = self.server = owner
        self.store = Disk(owner.directory / "lake")
        self.token = (owner.directory / "data" / "catalog-token").read_text().strip()

    def call(self, table, body=None):
        path = f"v1/lakemend/databases/{table.database.name}/tables/{table.short}/partitions"
        status, text = fetch(f"{self.owner.others['catalog']}/{path}", self.token, body)
        assert status == 200, text
        return json.loads(text)

    def create_database(self, name):
        self.owner.rows(f"CREATE DATABASE {name}")

    def create_table(self, table, columns, parameters):
        columns = ", ".join(f"{name} {kind}" for name, kind in (columns | table.keys).items())
        keys = f"PARTITIONED BY ({', '.join(table.keys)})" if table.keys else ""
        options = ", ".join(f"'{key}' = '{value}'" for key, value in ({"path": table.root} | parameters).items())
        self.owner.rows(f"CREATE TABLE {table.name} ({columns}) {keys} WITH ({options})")

    def register(self, table, locations):
        self.call(table, {"partitionSpecs": [dict(zip(table.keys, values, strict=True)) for values in locations]})

    def partitions(self, table):
        return {
            tuple(it["spec"][key] for key in table.keys): Stored(
                (it["fileCount"], it["fileSizeInBytes"], it["recordCount"])
            )
            for it in self.call(table)["partitions"]
        }


class Hive:
    null = hive.NULL

    def __init__(self, hms, server):
        self.hms, self.server, self.store = hms, server, Disk(server.directory / "store", "file:")

    def create_database(self, name):
        self.hms.create_database(name)

    def create_table(self, table, columns, parameters, classes=PARQUET, kind="EXTERNAL_TABLE", buckets=()):
        serde = ttypes.SerDeInfo(None, classes[2], {"serialization.format": "1"})
        descriptor = {"inputFormat": classes[0], "outputFormat": classes[1], "serdeInfo": serde}
        descriptor |= {"bucketCols": list(buckets), "numBuckets": 2 if buckets else -1}
        self.hms.create_table(*table.path, table.root, columns, table.keys, parameters, kind, **descriptor)

    def register(self, table, locations):
        for values, location in locations.items():
            self.hms.add_partition(*table.path, values, location)

    def alter(self, table, values, location, parameters, serde):
        partition = self.hms.call("get_partition", *table.path, list(values))
        partition.sd.location = location
        partition.parameters |= parameters
        partition.sd.serdeInfo.parameters |= serde
        context = ttypes.EnvironmentContext({"DO_NOT_UPDATE_STATS": "true"})
        self.hms.call("alter_partitions_with_environment_context", *table.path, [partition], context)

    @staticmethod
    def placeless(descriptor):
        descriptor = deepcopy(descriptor)
        descriptor.location = None
        return descriptor

    def descriptor(self, table):
        return self.placeless(self.hms.table(*table.path).sd)

    def partitions(self, table):
        return {
            values: Stored.in_hive_terms(it.location, it.parameters, self.placeless(it.raw.sd))
            for values, it in self.hms.partitions(*table.path).items()
        }


class Glue:
    null = hive.NULL

    def __init__(self, service, s3, server):
        self.service, self.client, self.server, self.store = service, service.client, server, Bucket(s3)

    @staticmethod
    def naming(table):
        return {"DatabaseName": table.database.name, "TableName": table.short}

    def create_database(self, name):
        self.client.create_database(DatabaseInput={"Name": name})

    def create_table(self, table, columns, parameters, classes=PARQUET, kind="EXTERNAL_TABLE", buckets=(), **more):
        """`more` replaces members of the storage descriptor."""

        def typed(types):
            return [{"Name": name, "Type": kind} for name, kind in types.items()]

        descriptor = {
            "Columns": typed(columns), "Location": table.root, "InputFormat": classes[0], "OutputFormat": classes[1],
            "SerdeInfo": {"SerializationLibrary": classes[2], "Parameters": {"serialization.format": "1"}},
            "BucketColumns": list(buckets), "NumberOfBuckets": 2 if buckets else -1,
        }  # fmt: skip
        definition = {"Name": table.short, "TableType": kind, "Parameters": parameters}
        definition |= {"StorageDescriptor": descriptor | more, "PartitionKeys": typed(table.keys)}
        self.client.create_table(DatabaseName=table.database.name, TableInput=definition)

    def register(self, table, locations):
        descriptor = self.descriptor(table)
        inputs = [
            {"Values": values, "StorageDescriptor": descriptor | {"Location": at}} for values, at in locations.items()
        ]
        assert not self.client.batch_create_partition(**self.naming(table), PartitionInputList=inputs).get("Errors")

    def alter(self, table, values, location, parameters, serde):
        old = self.client.get_partition(**self.naming(table), PartitionValues=values)["Partition"]
        descriptor = self.placeless(old["StorageDescriptor"]) | ({"Location": location} if location else {})
        descriptor["SerdeInfo"]["Parameters"] |= serde
        new = {"Values": values, "StorageDescriptor": descriptor, "Parameters": old.get("Parameters", {}) | parameters}
        self.client.update_partition(**self.naming(table), PartitionValueList=values, PartitionInput=new)

    @staticmethod
    def placeless(descriptor):
        return {member: value for member, value in descriptor.items() if member != "Location"}

    def descriptor(self, table):
        found = self.client.get_table(DatabaseName=table.database.name, Name=table.short)
        return self.placeless(found["Table"]["StorageDescriptor"])

    def partitions(self, table):
        pages = self.client.get_paginator("get_partitions").paginate(**self.naming(table), MaxResults=1000)
        return {
            tuple(it["Values"]): Stored.in_hive_terms(
                it["StorageDescriptor"].get("Location"),
                it.get("Parameters", {}),
                self.placeless(it["StorageDescriptor"]),
            )
            for page in pages
            for it in page["Partitions"]
        }


class Database:
    """A new database, with a directory of its own."""

    def __init__(self, catalog):
        self.catalog, self.server, self.name = catalog, catalog.server, f"suite_{next(numbers)}"
        catalog.create_database(self.name)

    def table(self, name="t", keys=None, columns=COLUMNS, parameters=None, **more):
        table = Table(self, name, {"dt": "string"} if keys is None else keys)
        table.put("_SUCCESS")
        self.catalog.create_table(table, columns, parameters or {}, **more)
        return table

    def contents(self):
        return self.catalog.store.contents(self.name)


def values_of(directory):
    return tuple(unquote(level.partition("=")[2]) for level in directory.split("/"))


class Table:
    """Paths are relative to its root, and may start with `../`. A partition goes by its values, joined by `/`."""

    def __init__(self, database, short, keys):
        self.database, self.short, self.keys = database, short, keys
        self.catalog, self.server, self.store = database.catalog, database.server, database.catalog.store
        self.name, self.path = f"{database.name}.{short}", (database.name, short)
        self.root = self.url("")

    def key(self, path):
        return posixpath.normpath(posixpath.join(*self.path, path)) + ("/" if path.endswith("/") else "")

    def url(self, path):
        return f"{self.store.url}/{self.key(path)}"

    def put(self, path, content=b""):
        self.store.put(self.key(path), content)

    def write(self, *directories):
        """Gives each one row, whose `note` is the directory."""
        for directory in directories:
            self.put(f"{directory}/part.parquet", parquet(id=[1], note=[directory]))

    def remove(self, *paths):
        for path in paths:
            self.store.remove(self.key(path))

    def files(self):
        return sorted(name for name in self.store.contents(self.key("")) if name[-1] != "/" and name != "_SUCCESS")

    def present(self, *directories):
        """Writes and registers."""
        self.write(*directories)
        self.catalog.register(self, {values_of(directory): self.url(directory) for directory in directories})

    def gone(self, *directories):
        """Registers, and leaves no directory."""
        self.catalog.register(self, {values_of(directory): self.url(directory) for directory in directories})
        if isinstance(self.catalog, Hive):
            self.remove(*directories)

    def located(self, values, location, parameters=None, serde=None):
        """Registers a partition with exactly this location, and leaves storage as it is."""
        values = tuple(values.split("/"))
        self.catalog.register(self, {values: self.root})
        self.catalog.alter(self, values, location, parameters or {}, serde or {})

    def stored(self):
        return {"/".join(values): partition for values, partition in self.catalog.partitions(self).items()}

    def registered(self):
        return sorted(self.stored())

    def relative(self, location):
        return location and location.removeprefix(f"{self.root}/")

    def locations(self):
        return {values: self.relative(partition.location) for values, partition in self.stored().items()}

    def repair(self, clauses=""):
        return self.server.rows(f"MSCK REPAIR TABLE {self.name} {clauses}")

    def changes(self, clauses=""):
        return actions(self.repair(clauses))

    def error(self, clauses=""):
        return self.server.error(f"MSCK REPAIR TABLE {self.name} {clauses}")

    def skipped(self, rows):
        return {self.relative(row["location"]): row["reason"] for row in rows if row["action"] == "skipped"}

    def notes(self, where="true"):
        return sorted(self.server.column(f"SELECT note FROM {self.name} WHERE {where}"))

    def undo(self, rows, more=""):
        return self.server.rows(f"CALL sys.undo_repair(run_id => '{rows[0]['run_id']}'{more})")


def actions(rows):
    """Of the rows that are not `skipped`."""
    return [(row["action"], row["partition_name"]) for row in rows if row["action"] != "skipped"]


@contextmanager
def started(kind, request, directory):
    """On Hive and Glue, a statement may name the store's directory `allowed`, which holds no table."""
    if kind in ("embedded", "rest"):
        with serve(directory / "owner", "", "--catalog-listen", "127.0.0.1:0") as owner:
            catalog = Paimon(owner)
            if kind == "embedded":
                yield catalog
                return
            options = {"metastore": "rest", "uri": owner.others["catalog"], "warehouse": "lakemend"}
            options |= {"token.provider": "bear", "token": catalog.token}
            with serve(directory, "", "--allow-root", catalog.store.url, options=options) as catalog.server:
                yield catalog
        return
    s3 = request.getfixturevalue("s3")
    if kind == "hive":
        hms = request.getfixturevalue("hms")
        (directory / "store/allowed").mkdir(parents=True)
        with serve(directory, "", "--allow-root", directory / "store/allowed", options=hms.options | s3.options) as it:
            yield Hive(hms, it)
        return
    allowed = ("--allow-root", "s3://lake/allowed")
    with moto() as service, serve(directory, "", *allowed, options=service.options | s3.options) as server:
        yield Glue(service, s3, server)


@pytest.fixture(scope="module")
def catalog(request, tmp_path_factory):
    """A module names its kinds with `on`."""
    with started(request.param, request, tmp_path_factory.mktemp(request.param).resolve()) as running:
        yield running


def on(*kinds):
    return pytest.mark.parametrize("catalog", kinds, indirect=True, scope="module")


@pytest.fixture
def db(catalog):
    with catalog.service.watched() if isinstance(catalog, Glue) else nullcontext():
        yield Database(catalog)


@pytest.fixture
def t(db):
    """An empty table with the key `dt`."""
    return db.table()


@pytest.fixture
def glue(db):
    """The proxy that a test on Glue goes through."""
    return db.catalog.service
