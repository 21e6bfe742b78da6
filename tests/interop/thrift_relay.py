"""Stands before a Hive Metastore, records the calls that pass, and misbehaves on request."""

import socket
import threading
from contextlib import contextmanager, suppress
from functools import partial
from socketserver import BaseRequestHandler, ThreadingTCPServer

from pymetastore.hive_metastore import ThriftHiveMetastore
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer, TTransportBase

from isolated import hang_up


class Messages(TTransportBase):
    """Splits a connection into messages. They have no frames, so only parsing one finds its end."""

    def __init__(self, connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stream, self.seen = connection.makefile("rb"), bytearray()

    def read(self, size):
        data = self.stream.read(size)
        self.seen += data
        return data

    def next(self):
        self.seen.clear()
        protocol = TBinaryProtocol(self)
        protocol.readMessageBegin()
        protocol.skip(TType.STRUCT)
        return bytes(self.seen)


def decoded(message):
    """The name of a call, and its arguments."""
    protocol = TBinaryProtocol(TMemoryBuffer(message))
    name = protocol.readMessageBegin()[0]
    arguments = getattr(ThriftHiveMetastore, f"{name}_args")()
    arguments.read(protocol)
    return name, arguments


class Relay(ThreadingTCPServer):
    """`meddle(name, forward)` answers each call with bytes, or None to hang up; `forward()` gives the real answer."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, metastore):
        super().__init__(("127.0.0.1", 0), Connection)
        self.upstream, self.connections, self.calls = metastore.port, [], []
        self.meddle = lambda _, forward: forward()
        self.uri = f"thrift://127.0.0.1:{self.server_address[1]}"
        self.options = metastore.options | {"uri": self.uri}

    def names(self):
        return [name for name, _ in self.calls]

    def arguments(self, wanted):
        return [arguments for name, arguments in self.calls if name == wanted]

    def once(self, wanted, meddle):
        """Lets `meddle(forward)` answer the next call of this name."""
        first = threading.Lock()
        self.meddle = lambda name, forward: (
            meddle(forward) if name == wanted and first.acquire(blocking=False) else forward()
        )

    def cut(self):
        hang_up(*self.connections)

    def die(self):
        """Refuses new connections and cuts the open ones."""
        self.shutdown()
        hang_up(self.socket)
        self.cut()


class Connection(BaseRequestHandler):
    def handle(self):
        relay = self.server
        relay.connections.append(self.request)
        with suppress(EOFError, ConnectionError), socket.create_connection(("127.0.0.1", relay.upstream)) as upstream:
            calls, answers = Messages(self.request), Messages(upstream)

            def forward(message):
                upstream.sendall(message)
                return answers.next()

            while True:
                message = calls.next()
                name, arguments = decoded(message)
                relay.calls.append((name, arguments))
                if (answer := relay.meddle(name, partial(forward, message))) is None:
                    return
                self.request.sendall(answer)


@contextmanager
def relayed(metastore):
    with Relay(metastore) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.die()
