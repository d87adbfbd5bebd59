"""What an ingest must read: the sources as they are now, against what the corpus has of them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from dpu.engine.sources import Found, Listing, lasting, source_key
from dpu.pages.readers.fields import Fields
from dpu.pages.readers.files import SourceFile
from dpu.store.corpus import Manifest, SourceEntry


@dataclass(frozen=True)
class Changes:
    entries: dict[str, SourceEntry]  # of every source that was found
    files: list[SourceFile]  # new, changed, or last read with other fields
    unchanged_files: list[SourceFile]
    listings: list[Listing]  # of folders that are new, or have changed somewhere
    unchanged_listings: list[Listing]
    trusted: set[str]  # the folders of which stored documents need not be read again
    changed: list[str]  # the sources that the corpus has in another state
    gone: list[str]  # the sources that a mirror must forget

    @property
    def is_empty(self) -> bool:
        return not (self.files or self.listings or self.gone)

    @property
    def is_whole(self) -> bool:
        """Whether every record of the sources will be read."""
        return not (self.unchanged_files or self.trusted)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files) + sum(each.size for each in self.listings)


def compare(
    found: Sequence[Found], before: Manifest | None, fields: Fields, *, mirror: bool
) -> Changes:
    stored = before.sources if before else {}
    # Only a mirror keeps the records that lost to others, so becoming one takes a full read.
    known = stored if not mirror or (before and before.is_mirror) else {}
    default = asdict(Fields())
    settings = {role: name for role, name in asdict(fields).items() if name != default[role]}
    files = {source_key(file.path): file for each in found for file in each.files}
    entries = {
        key: SourceEntry(fingerprint=lasting(file.fingerprint), fields=settings)
        for key, file in files.items()
    }
    folders = {source_key(each.root): each for each in found if each.listings}
    listings = []
    for key, each in folders.items():
        fingerprint = f"{each.documents_fingerprint:016x}"
        entries[key] = SourceEntry(fingerprint=fingerprint, fields={}, is_folder=True)
        listings += [
            replace(listing, source=key, fingerprint=fingerprint, index=index)
            for index, listing in enumerate(each.listings)
        ]
    gone = sorted(stored.keys() - entries.keys()) if mirror else []
    # A document's id depends on its folder, and a folder that is gone may overlap the others.
    if any(stored[key].is_folder for key in gone):
        known = {key: entry for key, entry in known.items() if key not in folders}
    same = {key for key, entry in entries.items() if known.get(key) == entry}
    return Changes(
        entries,
        files=[file for key, file in files.items() if key not in same],
        unchanged_files=[file for key, file in files.items() if key in same],
        listings=[listing for listing in listings if listing.source not in same],
        unchanged_listings=[listing for listing in listings if listing.source in same],
        trusted=folders.keys() & known.keys(),
        changed=sorted((entries.keys() & stored.keys()) - same),
        gone=gone,
    )
