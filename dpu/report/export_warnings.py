"""Where an export is not quite what was asked for."""

from collections.abc import Iterator, Sequence

from dpu.engine.selection.choosing import Choice
from dpu.engine.selection.documents import Written
from dpu.engine.selection.sheets import Sheet, pages_in
from dpu.errors import Notice, counted


def about_selection(choice: Choice, sheets: Sequence[Sheet], is_short: bool) -> Iterator[Notice]:
    if not sheets and choice.k != 0:
        yield Notice(code="selection_empty", message="No page passes the cut.")
    elif is_short:
        found = counted(pages_in(sheets), "page")
        if choice.tokens:
            found = counted(sum(sheet.tokens for sheet in sheets), "token")
        elif choice.resample:
            found += " with a ratio above 0"
        asked = choice.k or choice.resample or choice.tokens
        message = f"Of the {asked:,} asked for, the ranking gives only {found}."
        yield Notice(code="selection_short", message=message)
    if hostless := sum(sheet.hostless for sheet in sheets):
        message = f"The cap did not apply to {counted(hostless, 'page')} without a host."
        yield Notice(code="pages_without_host", message=message)
    if excluded := sum(sheet.excluded for sheet in sheets):
        message = f"The selection has {counted(excluded, 'excluded page')}, marked is_excluded."
        yield Notice(code="excluded_selected", message=message)


def about_documents(written: Written) -> Iterator[Notice]:
    if written.missing:
        message = f"The export lacks {counted(written.missing, 'page')} of the selection."
        yield Notice(code="documents_missing", message=f"{message} {written.describe_faults()}")
    if written.empty:
        message = f"{counted(written.empty, 'document')} had no text; datatrove skips those."
        yield Notice(code="documents_empty", message=message)
