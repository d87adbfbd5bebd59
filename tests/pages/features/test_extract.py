import numpy as np
import pytest

from dpu import InputError
from dpu.pages.columns import PageColumns
from dpu.pages.features.extract import extract_features, extract_sorted, merge_batches
from dpu.pages.page import Origin, hash64, make_page
from tests.samples import as_dict, terms


def page(number, vector=None):
    links = "".join(f"<a href='/{to}'>to {to}</a>" for to in range(number % 4))
    content = {"markup": f"<p>page {number}{links}"} if number > 9 else {"text": f"text {number}"}
    made = make_page(
        Origin(f"file {number % 3}", "", number), url=f"http://a.example/{number % 25}", **content
    )
    made.vectors = {"v": np.array(vector, np.float32)} if vector else {}
    return made


def rows_of(batch):
    columns = dict(batch.columns)
    source = columns.pop("source")
    for name in ("source_address", "source_fingerprint"):
        columns[name] = columns[name].take(source)
    members = columns | batch.views | batch.links
    return {
        name: repr(list(it.todok().items()) if hasattr(it, "todok") else it.tolist())
        for name, it in members.items()
    }


def test_features_do_not_depend_on_how_the_pages_were_grouped():
    pages = [page(number, [number, 1] if number > 20 else None) for number in range(30)]
    groups = [
        extract_features(PageColumns.from_pages(pages[at : at + 7])) for at in range(0, 30, 7)
    ]
    by_id = extract_features(PageColumns.from_pages(sorted(pages, key=lambda each: each.id_hash)))
    assert rows_of(merge_batches(groups)) == rows_of(extract_sorted(pages)) == rows_of(by_id)


def test_a_page_has_one_out_link_for_each_target_with_the_terms_of_all_its_links():
    markups = [
        "<a href=/y>one</a><a href=#top>no</a><a href=/x>two</a><a href='/y?utm_a=1'>one more</a>",
        "",
        "<a href=/>itself</a><a href=mailto:a@b.example>no</a>",
        "<a href=/x></a><a href=/y>three</a>",
    ]
    pages = [make_page(Origin("", "", 0), url="http://a.example/", markup=it) for it in markups]
    links = extract_features(PageColumns.from_pages(pages)).links
    words = [as_dict(links["terms"][[row]]) for row in range(len(links["page"]))]
    x, y = hash64("a.example/x"), hash64("a.example/y")
    assert list(zip(links["page"], links["target"], words, strict=True)) == [
        (0, y, terms("one one more")),
        (0, x, terms("two")),
        (3, x, {}),
        (3, y, terms("three")),
    ]
    assert extract_features(PageColumns.from_pages(pages[1:3])).links == {}


def test_vectors_of_two_lengths_are_refused_across_groups():
    groups = [[page(1), page(2, [1, 2])], [page(3), page(4, [1, 2, 3])]]
    with pytest.raises(InputError, match=r"2 values for page '.*/2' and 3 for .*/4' in file 1"):
        merge_batches([extract_features(PageColumns.from_pages(pages)) for pages in groups])
