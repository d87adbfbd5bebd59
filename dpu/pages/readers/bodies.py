"""The body of a stored HTTP response, without its chunks and its compression.

Crawlers often store a decoded body under its original headers, so the bytes decide where they can.
"""

import io
import re
import zlib
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from dpu.pages import encodings
from dpu.pages.readers.inflation import PAGE_BYTES

_CHUNK = re.compile(rb"([0-9A-Fa-f]{1,16})[ \t]*(?:;[^\r\n]{0,1000})?\r?\n")
_CHUNK_END = re.compile(rb"\r?\n|\r?\Z")
_MOST_LAYERS = 2
_GZIP, _ZLIB, _BARE_DEFLATE = 31, 15, -15


class Body(NamedTuple):
    content: bytes
    is_whole: bool


def decoded(sent: bytes, codings: str) -> Body:
    """`codings` are those that the headers name. What cannot be decoded is returned as it is."""
    body = _unchunked(sent) if "chunked" in codings else Body(sent, True)
    for _ in range(_MOST_LAYERS):
        if (inner := _inflated(body.content, codings)) is None:
            break
        body = Body(inner.content, inner.is_whole and body.is_whole)
    return body


def _unchunked(sent: bytes) -> Body:
    content, at = bytearray(), 0
    while chunk := _CHUNK.match(sent, at):
        if not (size := int(chunk[1], 16)):
            is_text = not at and sent[chunk.end() :].strip()
            return Body(sent if is_text else bytes(content), True)
        end = min(chunk.end() + size, len(sent))
        if not (after := _CHUNK_END.match(sent, end)):
            break
        content += sent[chunk.end() : end]
        at = after.end()
    # Without one sound chunk, the header was wrong.
    return Body(bytes(content), False) if content else Body(sent, True)


def _inflated(content: bytes, codings: str) -> Body | None:
    if content.startswith(b"\x1f\x8b"):
        return _deflated(content, _GZIP)
    if content.startswith(b"\x28\xb5\x2f\xfd"):
        return _streamed(content, "zstd")
    # These two have no mark, and plain text can pass for the start of either.
    if "deflate" in codings:
        body = _deflated(content, _ZLIB) or _deflated(content, _BARE_DEFLATE)
    else:
        body = _streamed(content, "brotli") if "br" in codings else None
    return body if body and (body.is_whole or encodings.is_binary(content)) else None


def _deflated(content: bytes, framing: int) -> Body | None:
    inflater = zlib.decompressobj(framing)
    try:
        plain = inflater.decompress(content, PAGE_BYTES)
    except zlib.error:
        return None
    rest = inflater.unused_data
    if framing == _GZIP and rest.startswith(b"\x1f\x8b"):
        return _streamed(content, "gzip")
    if framing == _BARE_DEFLATE and rest.strip():
        return None
    return Body(plain, inflater.eof) if plain or inflater.eof else None


def _streamed(content: bytes, codec: str) -> Body | None:
    plain, is_whole = io.BytesIO(), False
    with suppress(OSError), pa.CompressedInputStream(pa.BufferReader(content), codec) as stream:
        while plain.tell() < PAGE_BYTES and plain.write(stream.read(2**14)):
            pass
        is_whole = True
    return Body(plain.getvalue(), is_whole) if plain.tell() or is_whole else None
