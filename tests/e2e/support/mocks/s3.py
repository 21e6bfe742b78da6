"""A mock S3 store that cannot be written. It has ordered keys, realistic delays, counters and faults."""

import asyncio
from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass, field
from urllib.parse import quote
from xml.sax.saxutils import escape

from aiohttp import web

PAGE = 1000
LAST_CHAR = chr(0x10FFFF)
OBJECT = (
    "<Contents><Key>{}</Key><LastModified>2026-01-01T00:00:00.000Z</LastModified>"
    '<ETag>"0"</ETag><Size>{}</Size></Contents>'
)


@dataclass
class Store:
    keys: list[str] = field(default_factory=list)
    request_ms: float = 0.0
    entry_ms: float = 0.0
    page: int = PAGE
    # Any listing that could return a key under this prefix gets 403.
    deny: str | None = None
    # Every Nth listing gets 503 SlowDown.
    slow_down_every: int = 0
    # Every Nth listing is an empty page that is still marked truncated, as S3 allows.
    empty_page_every: int = 0
    # This key appears while the repair runs, so only a listing of its own directory sees it.
    late_key: str | None = None
    # Every object has these bytes, in hex. Without them, an object is listed as 1,024 bytes and reads as none.
    content: str = ""
    requests: int = 0
    writes: int = 0
    in_flight: int = 0
    peak_in_flight: int = 0

    async def handle(self, request: web.Request) -> web.Response:
        self.requests += 1
        self.in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            response, entries = self._answer(request)
            await asyncio.sleep((self.request_ms + self.entry_ms * entries) / 1000)
            return response
        finally:
            self.in_flight -= 1

    def _answer(self, request: web.Request) -> tuple[web.Response, int]:
        if request.method not in ("GET", "HEAD"):
            self.writes += 1
            return _error(403, "AccessDenied"), 0
        key = request.match_info.get("key", "")
        if key:
            at = bisect_left(self.keys, key)
            found = self.keys[at : at + 1] == [key]
            return (self._object(request) if found else _error(404, "NoSuchKey")), 0
        if self.slow_down_every and self.requests % self.slow_down_every == 0:
            return _error(503, "SlowDown"), 0
        return self._list(request)

    def _object(self, request: web.Request) -> web.Response:
        content = bytes.fromhex(self.content)
        if "Range" not in request.headers:
            return web.Response(body=content)
        start, end, _ = request.http_range.indices(len(content))
        headers = {"Content-Range": f"bytes {start}-{end - 1}/{len(content)}"}
        return web.Response(status=206, body=content[start:end], headers=headers)

    def _list(self, request: web.Request) -> tuple[web.Response, int]:
        query = request.query
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "")
        if self.deny and (prefix.startswith(self.deny) or (not delimiter and self.deny.startswith(prefix))):
            return _error(403, "AccessDenied"), 0
        if self.late_key and self.late_key.rpartition("/")[0] + "/" == prefix and self.late_key not in self.keys:
            insort(self.keys, self.late_key)
        token, start_after = query.get("continuation-token"), query.get("start-after", "")
        at = bisect_left(self.keys, prefix)
        at = int(token) if token else max(at, bisect_right(self.keys, start_after))
        end = bisect_left(self.keys, prefix + LAST_CHAR)
        room = min(int(query.get("max-keys", PAGE)), self.page)
        if self.empty_page_every and self.requests % self.empty_page_every == 0:
            room = 0
        encode = quote if query.get("encoding-type") == "url" else escape

        objects, prefixes, size = [], [], len(self.content) // 2 or 1024
        while at < end and len(objects) + len(prefixes) < room:
            key = self.keys[at]
            cut = key.find(delimiter, len(prefix)) if delimiter else -1
            if cut < 0:
                objects.append(OBJECT.format(encode(key), 0 if key.endswith(("/", "$", "_SUCCESS")) else size))
                at += 1
            else:
                common = key[: cut + 1]
                if common > start_after:  # S3 leaves out a prefix that is not past start-after.
                    prefixes.append(f"<CommonPrefixes><Prefix>{encode(common)}</Prefix></CommonPrefixes>")
                at = bisect_left(self.keys, common + LAST_CHAR, at, end)

        count = len(objects) + len(prefixes)
        more = f"<NextContinuationToken>{at}</NextContinuationToken>" if at < end else ""
        body = (
            '<?xml version="1.0" encoding="UTF-8"?>'
            '<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">'
            f"<KeyCount>{count}</KeyCount><IsTruncated>{str(at < end).lower()}</IsTruncated>"
            f"{more}{''.join(objects)}{''.join(prefixes)}</ListBucketResult>"
        )
        return web.Response(text=body, content_type="application/xml"), count


def _error(status: int, code: str) -> web.Response:
    body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
    return web.Response(status=status, text=body, content_type="application/xml")
