from dpu.engine.cluster import using
from dpu.engine.survey import seed_chunks, survey
from dpu.pages.seeds import Seed, SeedList
from dpu.store.corpus import Corpus
from dpu.store.segments import segments_of


def test_pages_are_found_by_their_place_among_the_live_rows(site, client):
    urls = [record["url"] for record in site.records[::50]]
    names = [*urls[1:], urls[0].replace("http://", "https://www."), "nowhere"]
    segments = segments_of(Corpus.open(site.corpus))
    with using(client) as cluster:
        (found,) = survey(cluster, segments, [SeedList(list(map(Seed, names)))], [], {}).matches
    pages = [page for each in found.pages.values() for page in each]
    assert sorted(seed_chunks(segments, pages)[0].ids()) == sorted(urls)
    assert found.pages[Seed("nowhere")] == []
