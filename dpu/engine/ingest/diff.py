"""Compares the sources as they are now with what the corpus has of them, to find what to read.

This is also the one place that decides what mirror mode means. The later steps get only its
consequences: the sources that are `gone`, and the `Retention` of rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain, count

from dpu.engine.ingest.precedence import Retention
from dpu.engine.ingest.renames import find_renames
from dpu.engine.ingest.request import IngestRequest
from dpu.engine.ingest.stats import ReadStats
from dpu.engine.sources.discover import FoundFiles, Listing, source_key, storable_fingerprint
from dpu.engine.sources.roots import Tree
from dpu.errors import InputError
from dpu.io.place import Place
from dpu.pages.readers.documents import address_in
from dpu.pages.readers.fields import Fields
from dpu.pages.readers.files import SourceFile, open_raw, without_compression
from dpu.pages.readers.formats import has_fields
from dpu.store.corpus.manifest import Corpus, SourceEntry

FILE_SCOPE, CORPUS_SCOPE = "file", "corpus"
TO_READ_AGAIN = "incomplete"  # a fingerprint that no source has


@dataclass(frozen=True)
class SourceDiff:
    """How the sources differ from the stored ones. Each goes by its key in the manifest."""

    entries: Mapping[str, SourceEntry]  # of every source that was found
    stored: Mapping[str, SourceEntry]  # of every source that the corpus has
    kept: Mapping[str, SourceEntry]  # the stored entries that stay unless `entries` replaces them
    changed: Mapping[str, SourceEntry]  # the stored entries of the sources that will be read again
    files: list[SourceFile] = field(default_factory=list)  # new, changed, or read in another way
    unchanged_files: list[SourceFile] = field(default_factory=list)
    listings: list[Listing] = field(default_factory=list)  # of new and changed folders
    unchanged_listings: list[Listing] = field(default_factory=list)
    trusted: set[str] = field(default_factory=set)  # folders whose stored documents are not reread
    renamed: dict[str, str] = field(default_factory=dict)  # from a file's old key to its new one
    gone: list[str] = field(default_factory=list)  # the sources that the corpus must forget
    # Files, and folders with a final slash, whose losing records an older format did not keep.
    without_receipts: set[str] = field(default_factory=set)
    is_mirror: bool = False  # whether the next version is one
    has_losers: bool = False  # whether the stored records that lost could be pages again

    @property
    def retention(self) -> Retention:
        return Retention(drops_departed=self.is_mirror, keeps_losers=self.is_mirror)

    @property
    def is_empty(self) -> bool:
        return not (self.files or self.listings or self.gone or self.changed)

    @property
    def is_whole(self) -> bool:
        """Whether every record of the sources will be read."""
        return not (self.unchanged_files or self.trusted)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files) + sum(each.size for each in self.listings)

    @property
    def same_bytes(self) -> set[str]:
        """The files that are read again though they have not changed, as with other fields."""
        changed = self.changed.items()
        return {key for key, old in changed if old.fingerprint == self.entries[key].fingerprint}

    @property
    def newly_timed(self) -> set[str]:
        """The files whose times are read from another field than before, or for the first time."""
        older = {key for key, old in self.changed.items() if not old.has_receipts}
        return older | self._with_other("time")

    @property
    def rescoped(self) -> set[str]:
        """The sources whose ids have another scope or prefix than before."""
        return self._with_other("id_scope") | self._with_other("id_prefix")

    @property
    def renumbered(self) -> set[str]:
        """The sources in which a stored page may now have another id."""
        # Formats 1 and 2 had one id for all the hash routes of an address.
        older = {key for key, it in self.changed.items() if not (it.has_receipts or it.is_folder)}
        return older | self._with_other("base_url") | self.rescoped

    @property
    def grown(self) -> dict[str, int]:
        """The earlier size of each longer file without receipts whose positions are its bytes."""
        return {
            key: size
            for file in self.files
            if (key := source_key(file.path)) in self.without_receipts
            if file.format in ("jsonl", "warc") and not file.is_compressed
            if (size := _size_of(self.changed[key])) < file.size
        }

    def addresses(self) -> dict[str, str]:
        """Map each name that rows may have for a file of many pages to where the file is now."""
        now = {source_key(it.path): it.address for it in (*self.files, *self.unchanged_files)}
        moved = {old: now[new] for old, new in self.renamed.items()}
        return {key: key for key in self.stored if key not in self.gone} | moved | now

    def entries_after(self, stats: ReadStats) -> dict[str, SourceEntry]:
        """Return the next version's sources, with what reading has shown about them."""
        entries, same_bytes = {**self.kept, **self.entries}, self.same_bytes
        for file in self.files:
            key, changes = source_key(file.path), dict[str, str | bool]()
            if fingerprint := stats.fingerprints.get(key):
                file = replace(file, size=int(fingerprint.partition("-")[0]))
                changes["fingerprint"] = storable_fingerprint(fingerprint)
            is_torn = key in stats.torn
            changes["is_open_ended"] = is_torn or (self.is_mirror and _lacks_line_end(file))
            changes["is_blank"] = key not in stats.filled
            entries[key] = entries[key].model_copy(update=changes)
            if self.is_mirror and key in self.changed and key not in same_bytes:
                _refuse_truncated(file, self.changed[key], entries[key], is_torn=is_torn)
        if stats.rejected["unreadable_file"]:  # Mending a permission changes no fingerprint.
            for key in {listing.source for listing in self.listings}:
                entries[key] = entries[key].model_copy(update={"fingerprint": TO_READ_AGAIN})
        return entries

    def _with_other(self, setting: str) -> set[str]:
        return {
            key
            for key, old in self.changed.items()
            if old.fields.get(setting) != self.entries[key].fields.get(setting)
        }


def diff_sources(
    found: Sequence[FoundFiles], before: Corpus | None, place: Place, request: IngestRequest
) -> SourceDiff:
    """Compare the files and folders of pages that were found with those that `before` has read."""
    mirror = request.mirror and bool(found)  # If the sources are arrays, no page was looked for.
    was_mirror = bool(before and before.manifest.is_mirror)
    files = {source_key(file.path): file for each in found for file in each.files}
    folders = {source_key(each.root): each for each in found if each.listings}
    stored = before.manifest.sources if before else {}
    renamed = find_renames(before, files, is_complete=mirror) if before else {}
    not_renamed = {key: entry for key, entry in stored.items() if key not in renamed}
    previous = not_renamed | {new: stored[old] for old, new in renamed.items()}
    taken = {str(entry.fields.get("id_prefix")) for entry in previous.values()}

    def id_prefix(key: str, address: str) -> str:
        """A file keeps its prefix when it moves, so that its pages keep their ids."""
        if request.id_scope != FILE_SCOPE:
            return ""
        if had := key in previous and previous[key].fields.get("id_prefix"):
            return str(had)
        name = _short_name(address, place)
        names = chain([name], (f"{name}~{number}" for number in count(2)))
        return name if key in folders else next(it for it in names if it not in taken)

    files = {key: replace(it, id_prefix=id_prefix(key, key)) for key, it in files.items()}
    entries = {
        key: _entry(it.fingerprint, replace(request.fields, id_prefix=it.id_prefix))
        for key, it in files.items()
    }
    listings = []
    for key, folder in folders.items():
        assert isinstance(folder.root, Tree)
        fingerprint = f"{folder.documents_fingerprint:016x}"
        prefix = id_prefix(key, source_key(folder.root.folder))
        fields = Fields(id_prefix=prefix, base_url=folder.base_url)
        entries[key] = _entry(fingerprint, fields, is_folder=True, has_text=folder.has_text)
        listings += [
            replace(it, source=key, fingerprint=fingerprint, index=index, fields=fields)
            for index, it in enumerate(folder.listings)
        ]

    # Only a mirror keeps the content of records that lost, so becoming one takes a full read.
    reusable = {
        key: entry
        for key, entry in (stored.items() if was_mirror or not mirror else ())
        if key in entries and entry.fields == entries[key].fields
        # Formats 1 and 2 read no time unless asked, and chose between records by their hashes.
        if entry.has_receipts or not (key in files and has_fields(files[key].format))
    }
    gone = sorted(stored.keys() - entries.keys()) if mirror else []
    # A document's id depends on its folder, and a folder that is gone may overlap the others.
    if any(stored[key].is_folder for key in gone):
        reusable = {key: entry for key, entry in reusable.items() if key not in folders}
    same = {key: it for key, it in reusable.items() if it.fingerprint == entries[key].fingerprint}
    changed = {key: previous[key] for key in (entries.keys() & previous.keys()) - same.keys()}
    diff = SourceDiff(
        entries | same,
        stored,
        kept={} if mirror else not_renamed,
        changed=changed,
        files=[file for key, file in files.items() if key not in same],
        unchanged_files=[file for key, file in files.items() if key in same],
        listings=[listing for listing in listings if listing.source not in same],
        unchanged_listings=[listing for listing in listings if listing.source in same],
        trusted=folders.keys() & reusable.keys(),
        renamed=renamed,
        gone=gone,
        has_losers=mirror and was_mirror,
        without_receipts={
            key if key in files else source_key(address_in(folders[key].listings[0].folder, ""))
            for key, old in changed.items()
            if not (old.has_receipts or was_mirror)
        },
    )
    # An ingest that only deletes leaves a mirror a mirror, which spares it a full read later.
    return replace(diff, is_mirror=mirror or (was_mirror and diff.is_empty))


def has_arrays(corpus: Corpus, entries: Mapping[str, SourceEntry], *, mirror: bool) -> bool:
    """Whether the corpus has these array sources already, and for a mirror no other source."""
    stored = corpus.manifest.sources
    return stored == entries if mirror else entries.items() <= stored.items()


def diff_arrays(entries: Mapping[str, SourceEntry], extended: Corpus | None) -> SourceDiff:
    """Compare array sources with those of the corpus whose other pages stay, if there is one."""
    kept = extended.manifest.sources if extended else {}
    return SourceDiff(entries, kept, kept, {key: kept[key] for key in entries if key in kept})


def _refuse_truncated(
    file: SourceFile, old: SourceEntry, new: SourceEntry, *, is_torn: bool
) -> None:
    """Refuse a mirror's file that seems to be cut short, since its lost pages would be removed."""
    if old.is_blank:
        return
    # Formats 1 and 2 did not note how a file ended, nor whether it held a page.
    size = _size_of(old)
    was_emptied = new.is_blank and size and (old.has_receipts or file.size < size)
    was_closed = is_torn or (old.has_receipts and not old.is_open_ended)
    if was_emptied or (new.is_open_ended and was_closed and file.size <= size):
        fault = "holds none now" if was_emptied else "now ends in the middle of a line"
        raise InputError(
            f"{file.path} is truncated or damaged: it held pages, and {fault}. Restore it, "
            "or remove it if its pages should leave the mirror."
        )


def _size_of(entry: SourceEntry) -> int:
    return int(digits) if (digits := entry.fingerprint.partition("-")[0]).isdecimal() else 1


def _lacks_line_end(file: SourceFile) -> bool:
    """Only CSV is checked, since a table that is cut within a cell still parses."""
    if file.format != "csv" or file.is_compressed or file.size < 2:
        return False
    with open_raw(file.address, buffered=False) as stream:
        stream.seek(file.size - 1)
        return stream.read(1) not in b"\r\n"


def _entry(fingerprint: str, fields: Fields, **flags: bool) -> SourceEntry:
    default, fingerprint = vars(Fields()), storable_fingerprint(fingerprint)
    settings = {role: name for role, name in asdict(fields).items() if name != default[role]}
    return SourceEntry(fingerprint=fingerprint, fields=settings, has_receipts=True, **flags)


def _short_name(address: str, corpus: Place) -> str:
    """Name a source from the corpus's parent folder, so that moving a job's folder keeps it."""
    name = without_compression(address).removeprefix(f"{corpus.parent}/")
    return name.rpartition("://")[2].strip("/")
