"""An object in a bucket as a file, which waits for as few requests as it can."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from dpu.io.object_store import read_part
from dpu.io.overlap import overlap
from dpu.io.stream import RemoteFile, changed_error

_GAP_BYTES = 2**18  # Fetching this much in vain costs less than another request.
_FIRST_BLOCK_BYTES, _BLOCK_BYTES = 2**20, 2**23
_BLOCKS_AHEAD = 2
_PREFETCHED_BYTES = 2**25


class ObjectFile(RemoteFile):
    """Each read is one request, unless its bytes came with the `first` or were prefetched.

    The request for the `first` bytes takes the place of one for the status.
    """

    def __init__(self, address: str, first: slice) -> None:
        self._address = address
        content, self.status = read_part(address, first)
        self._held = {first.indices(self.status.size)[0]: content}

    def __copy__(self) -> "ObjectFile":
        """Open the same version again, without a request."""
        other = ObjectFile.__new__(ObjectFile)
        other._address, other.status, other._held = self._address, self.status, self._held
        return other

    def prefetch(self, spans: Iterable[range]) -> None:
        """Fetch these spans all at once, and hold them in place of any others."""
        self._held = {}
        joined: list[range] = []
        for span in sorted(spans, key=lambda span: span.start):
            if joined and span.start - joined[-1].stop <= _GAP_BYTES:
                joined[-1] = range(joined[-1].start, max(span.stop, joined[-1].stop))
            else:
                joined.append(span)
        contents = overlap(self._bytes_in_blocks, joined)
        self._held = {span.start: it for span, it in zip(joined, contents, strict=True)}

    def readall(self) -> bytes:
        return bytes(self._next(self.status.size))

    def _fetch(self, count: int) -> memoryview:
        return self._bytes_in(range(self._position, self._position + count))

    def _bytes_in_blocks(self, span: range) -> memoryview:
        """A bucket's one connection is far slower than several."""
        blocks = [range(at, min(at + _BLOCK_BYTES, span.stop)) for at in span[::_BLOCK_BYTES]]
        contents = overlap(self._bytes_in, blocks)
        return contents[0] if len(contents) == 1 else memoryview(b"".join(contents))

    def _bytes_in(self, span: range) -> memoryview:
        start, stop = span.start, min(span.stop, self.status.size)
        if start >= stop:
            return memoryview(b"")
        for offset, held in self._held.items():
            if offset <= start and stop <= offset + len(held):
                return held[start - offset : stop - offset]
        content, status = read_part(self._address, slice(start, stop))
        if status != self.status:
            raise changed_error(self._address)
        return content


def prefetched(file: object, positions: Sequence[int], size: int) -> Iterator[int]:
    """Yield ascending positions. A file in a bucket has by then fetched `size` bytes from each."""
    if not isinstance(file, ObjectFile):
        yield from positions
        return
    start = 0
    while start < len(positions):
        stop, total = start + 1, 0
        while stop < len(positions) and total < _PREFETCHED_BYTES:
            total += min(positions[stop] - positions[stop - 1], 2 * size + _GAP_BYTES)
            stop += 1
        # A reader's buffer may end anywhere, so the one after it is fetched too.
        file.prefetch(range(at, at + 2 * size) for at in positions[start:stop])
        yield from positions[start:stop]
        start = stop


class ObjectStream(ObjectFile):
    """An object that is read mostly in order. The next blocks arrive while one is being parsed.

    After a seek the blocks start small, so that a short read fetches little in vain.
    """

    def __init__(self, address: str) -> None:
        self._threads = ThreadPoolExecutor(_BLOCKS_AHEAD + 1)
        self._ahead: deque[tuple[range, Future[memoryview]]] = deque()
        super().__init__(address, slice(0, _FIRST_BLOCK_BYTES))
        self._start, self._block = self._held.popitem()

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._next(_BLOCK_BYTES), b""))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._ahead.clear()
        super().close()

    def _fetch(self, count: int) -> memoryview:
        is_in_block = 0 <= self._position - self._start < len(self._block)
        if not is_in_block and self._position < self.status.size:
            self._take_block()
        return self._block[self._position - self._start :][:count]

    def _take_block(self) -> None:
        while self._ahead and self._position not in self._ahead[0][0]:
            self._ahead.popleft()[1].cancel()
        if not self._ahead:
            self._request(self._position, _FIRST_BLOCK_BYTES)
        while len(self._ahead) <= _BLOCKS_AHEAD and self._ahead[-1][0].stop < self.status.size:
            last = self._ahead[-1][0]
            self._request(last.stop, min(2 * len(last), _BLOCK_BYTES))
        span, block = self._ahead.popleft()
        self._start, self._block = span.start, block.result()

    def _request(self, start: int, size: int) -> None:
        span = range(start, start + size)
        self._ahead.append((span, self._threads.submit(self._bytes_in, span)))
