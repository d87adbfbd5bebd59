"""fastwarc and selectolax, taking each page's text and links and doing nothing more with them.

Links are neither resolved nor normalised, and nothing is hashed or stored.
"""

from collections import Counter
from pathlib import Path

from fastwarc.warc import ArchiveIterator, WarcRecordType
from selectolax.lexbor import LexborHTMLParser

from benchmarks.speed.peers.common import files_of, on_both_cores


def run(sources: str) -> dict[str, int]:
    return dict(sum(on_both_cores(_extract, files_of(sources)), Counter()))


def _extract(path: Path) -> Counter[str]:
    pages = characters = links = html_bytes = 0
    with path.open("rb") as file:
        for record in ArchiveIterator(file, record_types=WarcRecordType.response):
            tree = LexborHTMLParser(body := record.reader.read())
            found = [(node.attrs.get("href"), node.text()) for node in tree.css("a[href]")]
            tree.strip_tags(["script", "style"])
            characters += len(tree.body.text(separator=" ")) if tree.body else 0
            pages, links, html_bytes = pages + 1, links + len(found), html_bytes + len(body)
    return Counter(pages=pages, characters=characters, links=links, html_bytes=html_bytes)
