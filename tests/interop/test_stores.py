"""One repair scenario on each kind of object store, and what only a real S3 server can show."""

import json
import os
import subprocess
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds

import harness
import servers

TOOLS = Path(os.environ["LAKEMEND_TOOLS"])
KEYS = ["t/a=1/b=x y/f.csv", "t/a=1/b=2/f.csv", "t/a=1-/b=é&/f.csv", "t/a=1/loose.csv", "t/junk/f.csv", "t2/a=9/b=9/f"]
UPLOAD_TO_AZURE = """
import sys
from azure.storage.blob import BlobServiceClient
url, key, *names = sys.argv[1:]
container = BlobServiceClient(url, {"account_name": "account", "account_key": key}).create_container("lake")
for name in names:
    container.upload_blob(name, b"1\\n")
"""


def changes(rows):
    return [(row["action"], row["partition_name"] or row["reason"]) for row in rows.to_pylist()]


def check_repair(options, root):
    """`KEYS` are under `root`."""
    with harness.gateway(options, "--allow-root", root) as gateway:
        gateway.sql(f"CREATE TABLE t (id INT) PARTITIONED BY (a STRING, b STRING) STORED AS CSV LOCATION '{root}/t'")
        gateway.sql("ALTER TABLE t ADD PARTITION (a = '1', b = '2') PARTITION (a = '1', b = 'x')")
        assert changes(gateway.sql("MSCK REPAIR TABLE t SYNC PARTITIONS")) == [
            ("added", "a=1-/b=é&"),
            ("added", "a=1/b=x y"),
            ("dropped", "a=1/b=x"),
            ("skipped", "too_shallow"),
            ("skipped", "off_layout"),
        ]
        assert gateway.sql("SELECT b FROM t ORDER BY b")["b"].to_pylist() == ["2", "x y", "é&"]


def put(s3, keys):
    client = s3.client()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: client.put_object(Bucket="lake", Key=key, Body=b"1\n"), keys))


def test_s3(s3):
    put(s3, [f"scenario/{key}" for key in KEYS])
    check_repair(s3.options, "s3://lake/scenario")


def test_azure_blob_storage(tmp_path):
    port, key = servers.free_port(), "bGFrZW1lbmQtdGVzdC1rZXk="
    url = f"http://127.0.0.1:{port}/account"
    command = [TOOLS / "azurite/node_modules/.bin/azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port)]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    with servers.started(command, cwd=tmp_path, env=os.environ | {"AZURITE_ACCOUNTS": f"account:{key}"}):
        servers.wait_until(lambda: servers.accepts(port))
        subprocess.run([TOOLS / "stores/bin/python", "-c", UPLOAD_TO_AZURE, url, key, *KEYS], check=True)
        check_repair({"azure.endpoint": url, "azure.account-name": "account", "azure.account-key": key}, "wasbs://lake")


def test_google_cloud_storage(tmp_path):
    port = servers.free_port()
    url = f"http://127.0.0.1:{port}"
    command = [TOOLS / "stores/bin/gcp-storage-emulator", "start", "--host", "127.0.0.1", "--port", str(port)]
    with servers.started([*command, "--in-memory", "--default-bucket", "lake"], cwd=tmp_path):
        servers.wait_until(lambda: json.load(urllib.request.urlopen(f"{url}/storage/v1/b/lake")))
        for key in KEYS:
            target = f"{url}/upload/storage/v1/b/lake/o?uploadType=media&name={urllib.parse.quote(key, safe='')}"
            urllib.request.urlopen(urllib.request.Request(target, b"1\n", {"Content-Type": "text/csv"})).read()
        switches = dict.fromkeys(["gcs.allow-anonymous", "gcs.disable-vm-metadata", "gcs.disable-config-load"], "true")
        check_repair({"gcs.endpoint": url} | switches, "gs://lake")


def test_oss_on_the_stand_in(lab):
    scenario = {"columns": {"dt": "STRING"}, "objects": [f"dt={n}/f" for n in range(25)], "store": {"page": 4}}
    lab.load(scenario | {"location": "oss://lake/warehouse/db.db/t", "registered": [{"dt": "gone"}]})
    oss = {"endpoint": lab.url, "accessKeyId": "lab", "accessKeySecret": "lab-secret", "addressing-style": "path"}
    with harness.gateway(lab.options | {f"fs.oss.{key}": value for key, value in oss.items()}) as gateway:
        gateway.sql("MSCK REPAIR TABLE db.t SYNC PARTITIONS")
    assert lab.state()["registered"] == sorted(f"dt={n}" for n in range(25))


def test_parquet_from_pyarrow_on_s3_with_credentials_from_the_environment(s3, monkeypatch):
    rows = pa.table({"id": range(600), "dt": [f"2026-01-0{n % 3 + 1}" for n in range(600)], "hr": [0, 1] * 300})
    layout = {"partitioning": ["dt", "hr"], "partitioning_flavor": "hive"}
    ds.write_dataset(rows, "lake/events", format="parquet", filesystem=s3.filesystem(), **layout)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", servers.ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", servers.SECRET_KEY)
    options = {key: value for key, value in s3.options.items() if not key.endswith("-key")}
    with harness.gateway(options, "--allow-root", "s3://lake") as gateway:
        gateway.sql("CREATE EXTERNAL TABLE events STORED AS PARQUET LOCATION 's3://lake/events'")
        assert gateway.sql("SELECT count(*) AS n FROM events")["n"].to_pylist() == [0]
        assert gateway.sql("MSCK REPAIR TABLE events WITH (collect_statistics = true)").num_rows == 6
        assert gateway.sql("SELECT id FROM events ORDER BY id")["id"].to_pylist() == list(range(600))
        assert gateway.sql("ANALYZE TABLE events")["row_count"].to_pylist() == [100] * 6


def test_purging_a_partition_on_s3_leaves_those_whose_names_it_starts(s3):
    put(s3, ["purge/k=1/a.csv", "purge/k=1/sub/b.csv", "purge/k=10/a.csv", "purge/k=1-a/a.csv"])
    with harness.gateway(s3.options, "--allow-root", "s3://lake") as gateway:
        gateway.sql("CREATE TABLE t (id INT) PARTITIONED BY (k STRING) STORED AS CSV LOCATION 's3://lake/purge'")
        gateway.sql("MSCK REPAIR TABLE t")
        gateway.sql("ALTER TABLE t DROP PARTITION (k = '1') PURGE")
        assert s3.keys("purge/") == ["purge/k=1-a/a.csv", "purge/k=10/a.csv"]
        gateway.sql("INSERT INTO t VALUES (2, '2')")
        assert gateway.sql("SELECT k FROM t ORDER BY k")["k"].to_pylist() == ["1-a", "10", "2"]


def test_split_and_flat_listings_find_everything_on_s3(s3):
    names = [f"a={n}{suffix}/b=0" for n in range(700) for suffix in ("", "-x", ".5")] + ["a=5/b=1", "a=5/b=1-"]
    put(s3, [f"large/{name}/f" for name in names] + [f"large/a=5/b=0/more-{n}" for n in range(1100)])
    with harness.gateway(s3.options, "--allow-root", "s3://lake") as gateway:
        gateway.sql("CREATE TABLE t (id INT) PARTITIONED BY (a STRING, b STRING) LOCATION 's3://lake/large'")
        assert gateway.sql("MSCK REPAIR TABLE t")["partition_name"].to_pylist() == sorted(names)
        assert gateway.sql("MSCK REPAIR TABLE t SYNC PARTITIONS").num_rows == 0
