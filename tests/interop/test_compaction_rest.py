"""Compaction through a REST catalog, and commits that go wrong."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from adbc_driver_manager import Error

import harness
from compaction import (
    compact,
)


@contextmanager
def rest_catalog(table, on_commit):
    """Serves one table, with its snapshots in its own directory. `on_commit(store)` gives a status and a reply."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            schema = json.loads(max(table.path.glob("schema/schema-*")).read_text())
            described = {"id": "1", "name": table.name, "path": str(table.path), "isExternal": False}
            replies = {
                "config": {"defaults": {}, "overrides": {}},
                table.name: described | {"schemaId": schema["id"], "schema": schema},
                "snapshot": {"snapshot": {"snapshot": table.snapshots()[-1]}},
            }
            self.answer(200, replies[self.path.partition("?")[0].rpartition("/")[2]])

        def do_POST(self):
            snapshot = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["snapshot"]
            path = table.path / f"snapshot/snapshot-{snapshot['id']}"
            self.answer(*on_commit(lambda: path.write_text(json.dumps(snapshot))))

        def answer(self, status, reply):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = {"metastore": "rest", "warehouse": "w", "token.provider": "bear", "token": "rest-token"}
        with harness.gateway(options | {"uri": f"http://127.0.0.1:{server.server_port}"}) as gateway:
            yield gateway
        server.shutdown()


@pytest.mark.parametrize("reply", [(200, {"success": True}), (503, {"code": 503})], ids=["answered", "reply-lost"])
def test_a_rest_catalog_publishes_the_snapshot_once(copy_of, reply):
    table = copy_of("partitioned")
    rows = table.call("rows")
    with rest_catalog(table, lambda store: store() and reply) as gateway:
        assert "added" in gateway.sql(compact("partitioned"))["action"].to_pylist()
    assert table.kinds().count("COMPACT") == 1 and len(table.normal()) > 2
    assert table.call("rows") == rows


def test_a_catalog_that_never_accepts_the_commit_leaves_nothing_behind(copy_of):
    table = copy_of("plain")
    before = table.stored()
    with rest_catalog(table, lambda _: (200, {"success": False})) as gateway, pytest.raises(Error, match="3 times"):
        gateway.sql(compact("plain"))
    assert table.stored() == before


def test_a_commit_of_unknown_outcome_keeps_its_files(copy_of):
    table, late = copy_of("plain"), []
    rows = table.call("rows")
    with (
        rest_catalog(table, lambda store: late.append(store) or (503, {"code": 503})) as gateway,
        pytest.raises(Error, match="may have taken effect"),
    ):
        gateway.sql(compact("plain"))
    late[0]()
    assert table.kinds()[-1] == "COMPACT" and table.call("rows") == rows
