"""All the tests that need the S3 server, so that only one is started."""

import json
import os
import pickle
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from urllib.parse import parse_qs

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dpu
from benchmarks.seaweedfs import s3_store
from benchmarks.speed.proxy import kind_of
from dpu.engine.runtime.shuffle import Shuffle
from dpu.engine.sources import discover
from dpu.engine.sources import listing as walking
from dpu.engine.sources.roots import Tree, resolve_sources
from dpu.errors import StorageError
from dpu.io import object_file, object_store, remote
from dpu.io.parquet import ParquetFile
from dpu.io.place import Folder, place_at
from dpu.pages.page import Page
from dpu.pages.readers import documents, formats
from dpu.pages.readers.fields import Fields
from dpu.store import commits, exports
from dpu.store.scratch import Scratch
from dpu.store.zarr import Group, forget_metadata, write_group
from tests.io import samples
from tests.io.samples import contents, found, jsonl, lay_out
from tests.io.servers import FAULTS, Proxy, Server, serving
from tests.samples import assert_same_ranking, codes, stored_terms


@pytest.fixture(params=["folder", "bucket"])
def place(request, tmp_path):
    return place_at(tmp_path if request.param == "folder" else request.getfixturevalue("bucket"))


@pytest.fixture
def proxy(bucket, s3_server):
    """This process reaches the bucket through it."""
    with serving(Proxy(s3_server.port)) as server:
        os.environ["AWS_ENDPOINT_URL"] = server.url  # `bucket` sets it back.
        yield server


@contextmanager
def on_workers(client, **variables):
    def swap(new):
        old = {name: os.environ[name] for name in new}
        os.environ.update(new)
        return old

    before = client.run(swap, variables)
    try:
        yield
    finally:
        client.run(swap, before.popitem()[1])


def fill(address, files):
    for name, content in files.items():
        place_at(address).write(name, content)


def test_a_place_holds_objects_and_folders(place):
    assert ((place / "a").exists(), place.names(), list(place.sizes())) == (False, [], [])
    fill(place, {"b": b"old", "a/deep/x": b"12345", "a-1": b""})
    place.commit("b", b"new!")
    assert place.names() == ["a", "a-1", "b"]
    assert sorted(place.sizes()) == [0, 4, 5]
    assert [place.has(name) for name in ("a", "a-1", "b", "b/c")] == [False, True, True, False]
    assert [(place / name).exists() for name in ("a", "a-", "a-1")] == [True, False, True]
    assert [place.read_if_there(n) for n in ("a", "a-1", "b", "b/c")] == [None, b"", b"new!", None]
    assert ((place / "b").names(), list((place / "b").sizes())) == ([], [4])
    with place.open("a/deep/x") as file:
        file.seek(3)
        assert file.read(9) == b"45"
    with pytest.raises(FileNotFoundError):
        place.read("c")
    with pytest.raises(FileNotFoundError), place.open("c"):
        pass
    assert pickle.loads(pickle.dumps(place)).read("b") == b"new!"


def test_removing_spares_the_names_that_start_alike(place):
    fill(place, dict.fromkeys(["run/a/b", "run/c", "run-1/a", "run.json", "runs/a", "ru"], b"x"))
    for name in ("run", "ru", "absent", "run.json/below"):
        (place / name).remove()
    assert place.names() == ["run-1", "run.json", "runs"]
    assert list(place.sizes()) == [1, 1, 1]


@pytest.mark.parametrize("name", ["é 日+a=b&c:d@e", "a%20b#c?d", "a*[c]{d}~'\""])
def test_any_character_can_be_in_a_name(place, name):
    inner = place_at(f"{place}/{name}")
    inner.compare_and_swap(name, b"x", None)
    write_group(inner / "g", {"a": np.arange(3)})
    assert (place.names(), set(inner.names()), inner.read(name)) == ([name], {"g", name}, b"x")
    assert Group(inner / "g").array("a").tolist() == [0, 1, 2]
    inner.remove()
    assert place.names() == []


def test_a_swap_needs_what_it_expects(place):
    place.compare_and_swap("a", b"1", None)
    place.compare_and_swap("a", b"2", b"1")
    for name, expected in [("a", None), ("a", b"1"), ("absent", b"1")]:
        with pytest.raises(FileExistsError):
            place.compare_and_swap(name, b"2", expected)
    assert (place.names(), place.read("a")) == (["a"], b"2")


def test_of_racing_swaps_one_wins(place):
    def swap(content, expected):
        start.wait()
        try:
            place.compare_and_swap("a", content, expected)
        except FileExistsError:
            return None
        return content

    # SeaweedFS makes each writer that finds a key busy wait for a second.
    held, writers, turns = (None, 8, 20) if isinstance(place, Folder) else (None, 2, 2)
    start = threading.Barrier(writers)
    with ThreadPoolExecutor(writers) as threads:
        for turn in range(turns):
            offers = [f"{turn} {n // 2}".encode() for n in range(writers)]  # Pairs are equal.
            (held,) = filter(None, threads.map(swap, offers, [held] * writers))
            assert place.read("a") == held


def test_removing_leaves_no_folder_that_had_been_emptied(bucket):
    run = place_at(bucket) / "run"
    for name in ("kept", "work/scratch/open"):
        run.write(name, b"x")
    (run / "work/scratch/open").remove()
    run.remove()
    assert place_at(bucket).names() == []


def test_the_whole_job_in_a_bucket_gives_the_local_ranking(
    bucket, client, site, traces, s3_server, proxy, tmp_path
):
    pages = site.source.read_bytes() + b"not json\n"
    fill(bucket, {"pages.jsonl": pages, "seeds.txt": site.seeds_file.read_bytes()})
    corpus, model, out = (f"{bucket}/{name}" for name in ("corpus", "model", "out"))
    (job := tmp_path / "job.toml").write_text(
        f"sources = '{bucket}/*.jsonl'\nseeds = '{bucket}/seeds.txt'\ncorpus = '{corpus}'\n"
        f"out = '{out}'\nkeep_runs = 1\n[ingest]\nvectors = 'vec'"
    )
    with on_workers(client, AWS_ENDPOINT_URL=proxy.url):
        traces.keep(summary := dpu.run(job, client=client))
    os.environ.update(s3_server.environment)
    # These two are asked about at intervals.
    counts = Counter(kind_of(it) for it in proxy.requests if not re.search("lock.json|/open$", it))
    assert counts <= Counter(GET=450, PUT=250, HEAD=55, LIST=105, DELETE=15), counts
    assert "gc_failed" not in codes(summary)
    assert_same_ranking(out, site.out)
    assert not dpu.run(job, client=client)["changed"]
    traces.keep(dpu.fit(corpus, f"{bucket}/seeds.txt", model, client=client))
    traces.keep(dpu.score(corpus, model, out, client=client))
    assert_same_ranking(out, site.out)
    traces.keep(summary := dpu.rank(corpus, f"{bucket}/seeds.txt", out, client=client))
    assert_same_ranking(out, site.out)
    dpu.gc(out, keep=1)
    assert (place_at(out) / "runs").names() == [summary["run"]]
    for address, kind in [(corpus, "corpus"), (model, "model"), (out, "ranking")]:
        traces.keep(summary := dpu.info(address))
        assert summary["kind"] == kind
    with pytest.raises(dpu.InputError, match="own output"):
        resolve_sources([corpus])
    assert [name for name, _ in walking.list_files(bucket, "")] == ["pages.jsonl", "seeds.txt"]

    wrong = "a-wrong-secret-that-no-output-may-show"
    with on_workers(client, AWS_SECRET_ACCESS_KEY=wrong):
        for command in (partial(dpu.run, job), partial(dpu.fit, corpus, site.seeds, model)):
            with pytest.raises(dpu.DpuError, match="check the credentials") as error:
                command(client=client)
            traces.keep(error.value)
    stored = [(name, place_at(bucket).read(name)) for name, _ in object_store.walk(bucket)]
    everything = traces.everything(stored) + b"".join(traces.tasks)
    assert b"bad_json" in everything
    assert b"secret-that" not in everything
    assert s3_server.environment["AWS_ACCESS_KEY_ID"].encode() not in everything


def in_flight_together(proxy, count, pattern):
    """Hold the matching requests back until so many have come. Made in turn, they would fail."""
    barrier = threading.Barrier(count, timeout=20)

    def hold(request):
        if re.search(pattern, request):
            barrier.wait()

    proxy.fault = hold


def test_the_objects_of_a_group_and_of_a_shuffle_travel_together(bucket, proxy):
    place, strings = place_at(bucket), pa.array(["a", "bc"])
    in_flight_together(proxy, 8, "PUT.*/g/")
    write_group(place / "g", {"a": np.arange(3), "s": strings})
    in_flight_together(proxy, 2, "/g/s/.*zarr.json")
    assert Group(place / "g").strings("s").to_pylist() == ["a", "bc"]

    shuffle = Shuffle(Scratch.create(place), "rows", writers=5, buckets=2)
    for writer in range(5):
        shuffle.write(writer, pa.table({"n": [writer, -1]}), np.array([1, 0]))
    proxy.requests.clear()
    in_flight_together(proxy, 5, "GET")
    assert shuffle.read(1)["n"].to_pylist() == [0, 1, 2, 3, 4]
    assert len(proxy.requests) == 5


def test_metadata_is_fetched_once_unless_it_is_forgotten(bucket, proxy):
    write_group(place := place_at(bucket) / "g", {"a": np.arange(3)})
    Group(place).array("a")
    place.write("a/zarr.json", b"{}")
    proxy.requests.clear()
    assert (Group(place).array("a").tolist(), len(proxy.requests)) == ([0, 1, 2], 1)
    forget_metadata()
    with pytest.raises(dpu.DpuError, match=r"zarr\.json is damaged"):
        Group(place).array("a")


@pytest.mark.parametrize("size", [0, 1, 100, 101, 3000])
def test_a_stream_reads_ahead_and_seeks(bucket, monkeypatch, size):
    monkeypatch.setattr(object_file, "_FIRST_BLOCK_BYTES", 100)
    monkeypatch.setattr(object_file, "_BLOCK_BYTES", 400)
    fill(bucket, {"a": (content := np.random.default_rng(0).bytes(size))})
    with remote.open_remote(f"{bucket}/a", 64, is_streamed=True) as file:
        assert file.read() == content
        for start, count in [(0, 150), (500, 30), (90, 1500), (2990, 50), (4000, 1)]:
            file.seek(start)
            assert file.read(count) == content[start : start + count]
    with place_at(bucket).open("a") as file:
        assert file.read() == content


def test_a_change_is_noticed_in_what_was_read_ahead(bucket, monkeypatch):
    monkeypatch.setattr(object_file, "_FIRST_BLOCK_BYTES", 100)
    fill(bucket, {"a": b"a" * 1000})
    with object_file.ObjectStream(f"{bucket}/a") as file:
        fill(bucket, {"a": b"b" * 1000})
        with pytest.raises(dpu.InputError, match="changed while"):
            file.read()


def test_scattered_lines_and_row_groups_are_fetched_together(bucket, proxy):
    ids = [f"{n:05d}" for n in range(1500)]
    lines = [json.dumps({"id": id, "text": "word " * 800}).encode() + b"\n" for id in ids]
    table = pa.table({"id": ids, "line": lines})
    pq.write_table(table, sink := pa.BufferOutputStream(), 500, compression="none")
    fill(bucket, {"a.jsonl": b"".join(lines), "a.parquet": sink.getvalue().to_pybytes()})
    (source,), chosen = found(f"{bucket}/a.jsonl").files, [3, 700, 1499]
    in_flight_together(proxy, 3, "bytes=[1-9]")
    pages = formats.read_at(source, [n * len(lines[0]) for n in chosen], Fields())
    assert [page.id for page in pages] == [ids[n] for n in chosen]
    with place_at(bucket).open("a.parquet") as raw:
        groups = ParquetFile(raw).for_each(lambda it, n: it.read_row_group(n, ["id"]), range(3))
    assert pa.concat_tables(groups)["id"].to_pylist() == ids


def test_every_format_in_a_bucket_and_a_second_ingest_reads_nothing(
    bucket, client, proxy, tmp_path
):
    every = samples.every_format()
    files = every | {"site/a.html": b'<a href="b c.html">link</a>', "site/b c.html": b"<p>b"}
    files |= {"notes/a.txt": b"a note"} | samples.common_crawl()
    names = [*every, "site", "notes/*.txt", "crawl-data/CC-1/warc.paths.gz"]
    fill(bucket, files)
    lay_out(tmp_path, files)

    def ingest(folder, corpus):
        given = [f"{folder}/{name}" for name in names]
        return dpu.ingest(given, tmp_path / corpus, mirror=True, client=client)

    assert ingest(tmp_path, "local")["pages"] == samples.PAGES + 6
    with on_workers(client, AWS_ENDPOINT_URL=proxy.url):
        ingest(bucket, "remote")
        for view in ("text", "anchors"):
            assert stored_terms(tmp_path / "remote", view) == stored_terms(tmp_path / "local", view)
        proxy.requests.clear()
        assert not ingest(bucket, "remote")["changed"]
        assert [each for each in proxy.requests if "bytes=" in each and "paths" not in each] == []

        proxy.fail_always("400", r"prefix=\w+%2Fsite%2F")
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{proxy.port}"
        before = dpu.info(tmp_path / "remote")
        with pytest.raises(dpu.DpuError, match="site: the server answered 400"):
            ingest(bucket, "remote")
        assert dpu.info(tmp_path / "remote") == before


def test_folders_and_patterns_take_the_files_that_they_do_on_disk(bucket, tmp_path):
    names = ["a.jsonl", "a/1.jsonl", "a/b/2.jsonl", "ab/3.jsonl", "[x]/4.jsonl", "a/5.json"]
    names += [".git/6.jsonl", "a/_temporary/7.jsonl", "a/.8.jsonl"]
    fill(bucket, files := dict.fromkeys(names, jsonl("a")))
    lay_out(tmp_path, files)

    def taken(source, top):
        return sorted(file.path.removeprefix(str(top)) for file in found(f"{top}/{source}").files)

    for source in "a/ a* * a?/*.jsonl */*.json **/2.jsonl a/** a*/b [x] [x]/*.jsonl .git".split():  # noqa: SIM905
        assert taken(source, bucket) == taken(source, tmp_path), source
    for source, cause in [("b", "does not exist"), ("a/*.warc", "No file matches")]:
        with pytest.raises(dpu.InputError, match=cause):
            resolve_sources([f"{bucket}/{source}"])
    assert discover.would_read(resolve_sources([f"{bucket}/a"])[0], f"{bucket}/a/seeds.jsonl")


def test_a_pattern_lists_only_the_folders_that_it_can_match(bucket, proxy):
    fill(bucket, dict.fromkeys(["2025/a.jsonl", "2026-01/b.jsonl"], jsonl("a")))
    assert len(found(f"{bucket}/2026-*/*.jsonl").files) == 1
    whole = [each for each in proxy.requests if "list-type" in each and "delimiter" not in each]
    assert whole
    assert all("2026-" in each for each in whole)


def test_the_mark_of_a_folder_is_no_file(monkeypatch):
    """Amazon's console and Hadoop write these, and obstore cannot."""
    sizes = {"in/": 0, "in/a.parquet/": 0, "in/a.parquet/0.parquet": 9, "in/b.jsonl": 0}
    entries = "".join(
        f"<Contents><Key>{key}</Key><Size>{size}</Size>"
        "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        for key, size in sizes.items()
    )
    with serving(Server()) as server:
        listing = f"<ListBucketResult>{entries}</ListBucketResult>".encode()
        server.answer = lambda *_: (200, {}, listing)
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        names = [name for name, _ in walking.list_files("s3://bucket/in", "")]
    assert names == ["a.parquet/0.parquet", "b.jsonl"]


def test_a_list_of_paths_on_disk_names_files_in_a_bucket(bucket, tmp_path):
    fill(bucket, files := samples.common_crawl())
    lay_out(tmp_path, {"warc.paths.gz": files["crawl-data/CC-1/warc.paths.gz"]})
    assert len(found(tmp_path / "warc.paths.gz", bucket).files) == 3


@pytest.mark.parametrize("fault", FAULTS)
def test_a_request_that_fails_once_is_retried(bucket, proxy, fault):
    place = place_at(bucket)
    write_group(place / "g", {"a": np.arange(3)})
    proxy.fail_once_each(fault)
    assert Group(place / "g").array("a").tolist() == [0, 1, 2]
    place.write("a.jsonl", jsonl("a", "b"))
    assert contents(f"{bucket}/*.jsonl") == [("a", b"words a"), ("b", b"words b")]
    (place / "g").remove()
    assert place.names() == ["a.jsonl"]
    assert proxy.faults >= 8


def test_a_listing_goes_on_from_where_it_broke_off(bucket, proxy, s3_server):
    names = sorted(f"{folder}/{n}" for folder in "abc" for n in range(340))
    store = s3_store(bucket, s3_server.environment)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(store.put, names, [b""] * len(names)))
    proxy.fail_once_each("cut", "continuation-token")
    assert [name for name, _ in object_store.walk(bucket)] == names
    assert proxy.faults == 1
    place_at(bucket).remove()
    assert not place_at(bucket).exists()


@pytest.mark.parametrize("name", ["a.jsonl", "a.wet", "a.parquet", "a.zip"])
def test_an_outage_in_mid_file_is_no_bad_record(bucket, proxy, tmp_path, monkeypatch, name):
    # The reader must not have fetched the whole file by the time that it yields its first page.
    monkeypatch.setattr("dpu.pages.readers.jsonl._BLOCK_BYTES", 2**20)
    fill(bucket, files := {name: samples.large(name)})
    assert contents(f"{bucket}/{name}", 2) == contents(lay_out(tmp_path, files) / name)
    outcomes = samples.outcomes(f"{bucket}/{name}")
    seen = [next(outcomes)]
    proxy.fail_always("503")
    with pytest.raises(StorageError, match=f"{name}: the server answered 503"):
        seen.extend(outcomes)
    assert all(isinstance(each, Page) for each in seen)


@pytest.mark.parametrize("fault", ["500", "dropped", "403", "no bucket", "no server"])
def test_a_lasting_failure_is_not_taken_for_an_empty_folder(bucket, proxy, s3_server, fault):
    cause = {"403": "check the credentials", "500": "answered 500", "no bucket": "no such bucket"}
    if fault == "no bucket":
        bucket = "s3://mistyped/a"
    elif fault == "no server":
        os.environ["AWS_ENDPOINT_URL"] = "http://127.0.0.1:1"
    else:
        proxy.fail_always(fault)
    place = place_at(bucket)
    for look in (
        place.names,
        place.exists,
        place.remove,
        lambda: place.read_if_there("a"),
        lambda: commits.check_writable(place, "ranking"),
        lambda: resolve_sources([f"{bucket}/a.jsonl"]),
        lambda: list(walking.list_files(bucket, "a*")),
        *(
            []
            if fault == "no bucket"
            else [lambda: list(documents.read_files([(f"{bucket}/a.html", "a.html", "")]))]
        ),
    ):
        with pytest.raises(StorageError, match=cause.get(fault, "no answer from 127")) as error:
            look()
        assert s3_server.environment["AWS_ACCESS_KEY_ID"] not in str(error.value)
        assert error.value.__context__ is None


def test_an_object_exists_for_those_who_may_not_list(bucket, proxy):
    fill(bucket, {"a": b"x"})
    proxy.fail_always("403", "list-type")
    assert (place_at(bucket) / "a").exists()
    with pytest.raises(StorageError, match="check the credentials"):
        (place_at(bucket) / "b").exists()


def test_only_the_first_request_waits_out_an_outage(bucket, proxy):
    proxy.fail_always("503")
    for requests in (object_store.RETRIES + 1, 2):
        proxy.requests.clear()
        with pytest.raises(StorageError):
            place_at(bucket).has("a")
        assert len(proxy.requests) == requests


@pytest.mark.parametrize("fault", ["lost", "lost 500"])
def test_a_swap_whose_answer_is_lost_has_won(bucket, proxy, fault):
    place = place_at(bucket)
    for content, expected in [(b"1", None), (b"2", b"1")]:
        proxy.fail_once_each(fault, "PUT")
        place.compare_and_swap("a", content, expected)
        assert place.read("a") == content
    assert proxy.faults == 2


def test_a_swap_loses_to_a_write_just_before_its_own(bucket, proxy, s3_server):
    place, other = place_at(bucket), s3_store(bucket, s3_server.environment)
    for theirs, expected in [(b"1", None), (b"2", b"1")]:
        proxy.fault = lambda request, theirs=theirs: (
            other.put("a", theirs) and None if request.startswith("PUT") else None
        )
        with pytest.raises(FileExistsError):
            place.compare_and_swap("a", b"ours", expected)
        assert place.read("a") == theirs


def test_the_identity_is_that_of_the_aws_command_line(bucket, s3_server, monkeypatch, tmp_path):
    fill(bucket, {"a.jsonl": jsonl("a")})
    key, secret, endpoint = (
        s3_server.environment[f"AWS_{name}"]
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "ENDPOINT_URL")
    )
    login = json.dumps({"Version": 1, "AccessKeyId": key, "SecretAccessKey": secret})
    (tmp_path / "login.json").write_text(login)
    (tmp_path / "config").write_text(
        f"[profile keys]\nendpoint_url = {endpoint}\n"
        f"[profile program]\ncredential_process = cat {tmp_path}/login.json\n"
        f"[profile wrong]\naws_access_key_id = dummy\naws_secret_access_key = dummy\n"
        "[profile none]\n"
    )
    (tmp_path / "keys").write_text(
        f"[keys]\naws_access_key_id = {key}\naws_secret_access_key = {secret}\n"
    )
    with monkeypatch.context() as patch:
        patch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
        patch.delenv("AWS_ACCESS_KEY_ID")
        patch.delenv("AWS_SECRET_ACCESS_KEY")
        for profile, cause in (
            ("wrong", "check the credentials"),
            ("none", "no AWS credentials"),
            ("typo", r"profile \(typo\) could not be found"),
        ):
            patch.setenv("AWS_PROFILE", profile)
            with pytest.raises(dpu.DpuError, match=cause):
                contents(bucket)
        patch.setenv("AWS_PROFILE", "program")
        assert contents(bucket) == [("a", b"words a")]
        patch.setenv("AWS_PROFILE", "keys")
        patch.delenv("AWS_ENDPOINT_URL")
        assert contents(bucket) == [("a", b"words a")]


def test_a_key_that_is_no_path_does_not_fail_the_listing(monkeypatch):
    def answer(request, _):
        keys = ("in/a.jsonl.gz", "in/logs//b.jsonl", "in/sub/c.jsonl.gz")
        entries = "".join(
            f"<Contents><Key>{key}</Key><Size>9</Size><ETag>e</ETag>"
            "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            for key in keys
            if request.command == "GET"
            and key.startswith(parse_qs(request.path).get("prefix", [""])[0])
        )
        return (
            200 if entries else 404,
            {},
            f"<ListBucketResult>{entries}</ListBucketResult>".encode(),
        )

    with serving(Server()) as server:
        server.answer = answer
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        listed = discover.find_files(Tree("s3://bucket/in"), None, Fields(), {})
        assert ([it.path[15:] for it in listed.files], listed.other_files) == (
            ["a.jsonl.gz", "sub/c.jsonl.gz"],
            1,
        )
        assert place_at("s3://bucket/in").names() == ["a.jsonl.gz", "sub"]


def test_a_swap_waits_out_conflicts(bucket, proxy):
    started = time.monotonic()
    proxy.fault = lambda request: "409" if "PUT" in request and proxy.faults < 7 else None
    place_at(bucket).compare_and_swap("a", b"one", None)
    assert (place_at(bucket).read("a"), time.monotonic() - started > 1) == (b"one", True)


def test_an_export_of_any_size_has_few_enough_parts(bucket, proxy, client, tmp_path, monkeypatch):
    """Four parts of the usual size, where the server allowed three."""
    content = samples.large("a.jsonl")
    lay_out(tmp_path, {"a.jsonl": content + content.replace(b'"id": "', b'"id": "b')})
    dpu.ingest(tmp_path / "a.jsonl", tmp_path / "corpus", client=client)
    dpu.rank(tmp_path / "corpus", ["0"], tmp_path / "out", client=client)
    monkeypatch.setattr(exports, "_MAX_PIECES", 3)
    assert dpu.export(tmp_path / "out", f"{bucket}/all.jsonl", documents=True)["pages"] == 179
    assert sum("partNumber" in request for request in proxy.requests) == 3
