from dpu.engine.cluster import using
from dpu.engine.survey import find_pages, seed_chunks
from dpu.pages.seeds import Seed
from dpu.store.corpus import Corpus
from dpu.store.segments import segments_of


def test_pages_are_found_by_their_place_among_the_live_rows(site, client):
    urls = [record["url"] for record in site.records[::50]]
    names = [*urls[1:], urls[0].replace("http://", "https://www."), "nowhere"]
    segments = segments_of(Corpus.open(site.corpus))
    with using(client) as cluster:
        found = find_pages(cluster, segments, list(map(Seed, names)))
        assert find_pages(cluster, [], [Seed("a")]).unmatched == ["a"]
    assert sorted(seed_chunks(segments, found.pages)[0].ids()) == sorted(urls)
    assert found.unmatched == ["nowhere"]
