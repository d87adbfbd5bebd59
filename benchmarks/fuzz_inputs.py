"""Small sound files of every format, and ways of damaging them."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from collections.abc import Callable
from functools import partial
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq

PAGE = (
    '<?xml version="1.0" encoding="shift_jis"?><html xmlns="x"><meta charset=gb2312><base href=/b/>'
    "<title>東京 Café</title><script src=a.js /><nav><a href='../x?utm_a=1#f'>one</a></nav>"
    '<table><tr><td><b>two &amp; <a href="http://bücher.example/%7e"><img alt=three></a></table>'
).encode()
_RECORDS: list[dict[str, object]] = [
    {"id": "007", "html": PAGE.decode(), "v": [0.5, 1], "time": "2026-01-31T12:00:00Z"},
    {"id": "b", "text": 'a "b",\nc', "v": None, "time": "20260131120000"},
    {"id": "c", "metadata": {"url": "http://a.example/é", "title": "T"}, "time": "1769860800"},
]
_WORDS = [
    *(b"\0", b"\xff", b"\xef\xbb\xbf", b"\xff\xfe", b"\x1f\x8b", b"\xed\xa0\x80", b"\xc2\xb2"),
    *(b"\r", b"\n", b"\r\n\r\n", b"\t", b" ", b"-1", b"1e999", b"9" * 20, b"\xff" * 4, b"0" * 8),
    *rb"""" ' , ; | : . / % %2 \ \ud800 < > [ ] { } null NaN true id url utf-16 utf-7""".split(),
    *"٣ İ ² \u2028 xn-- // @ 0001-01-01T00:00+23:59".encode().split(b" "),
]
COMPRESSORS: list[Callable[[bytes], bytes]] = [
    partial(gzip.compress, mtime=0),
    partial(pa.compress, codec="zstd", asbytes=True),
    partial(bz2.compress, compresslevel=1),
    partial(lzma.compress, preset=0),
]


def damaged(rng: Random, sound: bytes) -> bytes:
    """A few cuts, flips and insertions. A long repeat shows work that grows too fast."""
    content = bytearray(sound)
    for _ in range(rng.choice([0, 1, 1, 2, 3, 8])):
        at = rng.randint(0, len(content))
        part = slice(at, at + rng.choice([0, 1, 1, 2, 4, 20]))
        new = rng.choice([b"", rng.randbytes(1), rng.choice(_WORDS), rng.choice(_WORDS)])
        match rng.randrange(20):
            case 0:
                del content[at:]
            case 1:
                content[part] = (new or content[part]) * rng.choice([2, 50, 5000, 50_000])
            case 2 | 3 | 4 | 5 | 6 | 7:
                content[at : at + len(new)] = new
            case _:
                content[part] = new
    return bytes(content)


def _json_lines(_: Random) -> bytes:
    return "\n".join(json.dumps(record, ensure_ascii=False) for record in _RECORDS).encode()


def _table(rng: Random) -> bytes:
    text = (
        'Title\r\n\r\nID,Url,text,v,clicks,time\r\n007,a.example/é,"a ""b""\nc",0.5 1,"1,5",'
        '31/01/2026 1:02 pm\r\n8,,d,"[1, 2]",1 234,2026-01-31\r\n9,/x,,,2.500,1769860800\r\n'
    )
    return text.replace(",", rng.choice(",;\t")).encode(rng.choice(["utf-8", "utf-16", "cp1252"]))


def _parquet(rng: Random) -> bytes:
    columns = {name: [record.get(name) for record in _RECORDS] for r in _RECORDS for name in r}
    sink = io.BytesIO()
    codec = rng.choice(["none", "snappy", "zstd"])
    pq.write_table(pa.table(columns), sink, row_group_size=2, compression=codec)
    return sink.getvalue()


def _response(rng: Random) -> bytes:
    body, coding = damaged(rng, PAGE), rng.choice(["gzip", "zstd", "brotli", "deflate"])
    if coding != "deflate":
        body = pa.compress(body, coding, asbytes=True)
    if rng.random() < 0.5:
        body = b"9;x\r\n%s\r\n%x\r\n%s\r\n0\r\n\r\n" % (body[:9], len(body[9:]), body[9:])
    head = (
        f"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 {rng.choice([200, 200, 206, 301, 404])} X\r\n"
        "Content-Type: text/html; charset=utf-8\r\nLocation: /to\r\nContent-Range: bytes 0-8/9\r\n"
        f"Content-Length: 9\r\nTransfer-Encoding: chunked\r\nContent-Encoding: {coding}\r\n\r\n"
    )
    return damaged(rng, head.encode() + body)


def _warc(rng: Random) -> bytes:
    record = (
        b"WARC/1.0\r\nWARC-Type: %s\r\nWARC-Target-URI: <http://a.example/>\r\n"
        b"WARC-Date: 2026-01-31T12:00:00Z\r\nContent-Type: application/http\r\n"
        b"Content-Length: %d\r\n\r\n%s\r\n\r\n"
    )
    blocks = [(b"request", b"GET /"), (b"response", _response(rng)), (b"resource", _response(rng))]
    return b"".join(record % (kind, len(block), block) for kind, block in blocks)


def _arc(rng: Random) -> bytes:
    blocks = [(b"filedesc://a.arc", b"1 0 Test\n"), (b"http://a.example/a b", _response(rng))]
    record = b"%s 0.0.0.0 19970101000000 text/html %d\n%s\n"
    return b"".join(record % (url, len(block), block) for url, block in blocks)


def _members(rng: Random) -> dict[str, bytes]:
    packed = damaged(rng, rng.choice(COMPRESSORS)(PAGE))
    return {"é/a.html": damaged(rng, PAGE), f"{'b' * 110}.txt": b"text", "c.html.gz": packed}


def _tar(rng: Random) -> bytes:
    sink, format = io.BytesIO(), rng.choice([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
    with tarfile.open(fileobj=sink, mode="w", format=format) as archive:
        for name, content in _members(rng).items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return sink.getvalue()[: archive.offset]


def _zip(rng: Random, members: dict[str, bytes] | None = None) -> bytes:
    methods = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
    sink, method = io.BytesIO(), zipfile.ZIP_DEFLATED if members else rng.choice(methods)
    with zipfile.ZipFile(sink, "w") as archive:
        for name, content in (members or _members(rng)).items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return sink.getvalue()


def _workbook(rng: Random) -> bytes:
    rows = [("url", "clicks", "date"), ("a.example", "1,5", "Jan 31, 2026"), ("b", "2", "1e9")]
    cell = '<c t="inlineStr"><is><t>{}</t></is></c>'
    sheet = "".join(f"<row>{''.join(map(cell.format, row))}</row>" for row in rows)
    links = '<Relationships><Relationship Id="a" Target="{}" Type="{}"/></Relationships>'
    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    parts = {
        "_rels/.rels": links.format("xl/workbook.xml", f"{kind}/officeDocument"),
        "xl/workbook.xml": '<workbook><sheets><sheet name="S" r:id="a"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": links.format("worksheets/s.xml", f"{kind}/worksheet"),
    }
    content = damaged(rng, f"<worksheet><sheetData>{sheet}</sheetData></worksheet>".encode())
    return _zip(rng, {"xl/worksheets/s.xml": content} | {k: v.encode() for k, v in parts.items()})


SOURCES: dict[str, Callable[[Random], bytes]] = {
    "jsonl": _json_lines,
    "csv": _table,
    "parquet": _parquet,
    "warc": _warc,
    "arc": _arc,
    "tar": _tar,
    "zip": _zip,
}
SEEDS: dict[str, Callable[[Random], bytes]] = {
    **SOURCES,
    "tsv": _table,
    "xlsx": _workbook,
    "html": lambda _: PAGE,
    "txt": lambda _: "# good\n007\nhttp://a.example/é\n".encode(),
    "json": lambda _: b'["a", 7, {"url": "b", "clicks": 2.5, "date": "1 Feb 2026"}]',
}
