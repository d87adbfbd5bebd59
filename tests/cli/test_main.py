import csv
import io
import json
import os
import pty
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

import dpu
from dpu.cli.main import main
from tests.processes import dask_cluster
from tests.samples import assert_same_ranking, files, write_jsonl

DPU = [sys.executable, "-m", "dpu"]


@pytest.fixture
def run(capsys):
    def run_command(*arguments):
        status = main(list(map(str, arguments)))
        return status, *capsys.readouterr()

    return run_command


def on_a_terminal(*arguments, columns=100):
    reader, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": str(columns)}
    with subprocess.Popen(
        [*DPU, *map(str, arguments)], stdout=terminal, stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while part := os.read(reader, 65536):
                shown += part
    os.close(reader)
    assert process.returncode == 0, shown
    return shown.decode()


def test_each_command_against_a_scheduler(run, site, cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The workers have another working directory.
    there = ("--scheduler", cluster.address)
    status, out, log = run("ingest", site.source, "--corpus", "corpus", "--vector", "vec", *there)
    assert (status, out.splitlines()[0]) == (
        0,
        "Read 600 records: 600 stored, 0 replaced, 0 skipped, 0 rejected.",
    )
    assert "Reading pages\n" in log
    assert "\x1b" not in log

    _, out, _ = run(
        "fit", "corpus", "--seeds", site.seeds_file, "--model", "model", "--json", *there
    )
    assert (json.loads(out)["seeds"], json.loads(out)["warnings"]) == (15, [])
    assert (
        "Ranked 600 pages" in run("score", "corpus", "--model", "model", "--out", "out", *there)[1]
    )
    assert_same_ranking("out", site.out)

    options = (
        "--views",
        "url, text",
        "--kernel",
        "gaussian",
        "--sample",
        "all",
        "--method",
        "auto",
    )
    _, out, _ = run(
        "rank", "corpus", "--seeds", site.seeds_file, "--out", "out", "--json", *options, *there
    )
    assert {name: view["kernel"] for name, view in json.loads(out)["fit"]["views"].items()} == {
        "text": "gaussian",
        "url": "gaussian",
    }

    for path, kind, words in (
        ("corpus", "corpus", "vec: 480 pages"),
        ("model", "model", "15 seeds"),
        ("out", "ranking", "Ranked 600"),
    ):
        assert words in run("info", path)[1]
        assert json.loads(run("info", path, "--json")[1])["kind"] == kind


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "required: COMMAND"),
        ("rank {corpus} --seeds {seeds}", "required: --out"),
        ("ingest none.jsonl --corpus new", "none.jsonl does not exist"),
        ("ingest none-*.jsonl --corpus new", "No file matches"),
        ("ingest blank --corpus new", "of no known format"),
        ("ingest {corpus} --corpus new", "own output, not a source"),
        ("ingest {source} --corpus ftp://127.0.0.1/new", "ftp:// addresses are not supported"),
        ("ingest {source} --corpus new --text-field body {there}", "No record has a field 'body'"),
        ("ingest {source} --corpus new --workers 0", "at least 1"),
        ("ingest {source} --corpus new --memory-limit lots", "such as 2GB"),
        ("ingest {source} --corpus new --workers 2 {there}", "not for a scheduler"),
        ("ingest {source} --corpus new --scheduler bad://127.0.0.1", "not a scheduler's address"),
        ("ingest {source} --corpus new --scheduler 127.0.0.1:port", "not a scheduler's address"),
        ("ingest {source} --corpus caf\udce9", "not valid text"),
        ("rank none --seeds {seeds} --out new", "none does not exist"),
        ("rank {out} --seeds {seeds} --out new", "is a ranking, not a corpus"),
        ("rank {corpus} --seeds none --out new", "No such file"),
        ("rank {corpus} --seeds blank --out new", "names no seed"),
        (
            "rank {corpus} --seeds strangers --out new {there}",
            "seeds look like 'stranger', and its ids like 'http",
        ),
        ("rank {corpus} --seeds {seeds} --out new --views anchor", "did you mean 'anchors'"),
        ("rank {corpus} --seeds {seeds} --out new --sample few", "at least 1000"),
        ("rank {corpus} --seeds {seeds} --out {corpus}", "is a corpus, not a ranking"),
        ("score {corpus} --model {corpus} --out new", "is a corpus, not a model"),
        ("top {corpus}", "is a corpus, not a ranking"),
        ("top {out} -k -1", "cannot be -1"),
        ("top {out} -k 1 --all", "not allowed with"),
        ("info .", "not a dpu corpus, model or ranking"),
        ("run none.toml", "No such file"),
    ],
)
def test_bad_input_gets_one_sentence_and_status_2(
    run, site, cluster, tmp_path, monkeypatch, command, cause
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "blank").write_text("\n")
    (tmp_path / "strangers").write_text("stranger\n")
    names = {**vars(site), "seeds": site.seeds_file, "there": f"--scheduler {cluster.address}"}
    status, out, log = run(*command.format(**names).split())
    assert (status, out) == (2, "")
    assert log.splitlines()[-1].startswith("dpu: error: ")
    assert cause in log.splitlines()[-1]
    assert [path.name for path in files(tmp_path)] == ["blank", "strangers"]


def test_a_scheduler_that_does_not_answer(run, site, tmp_path, monkeypatch):
    monkeypatch.setattr("dpu.engine.runtime.connection._CONNECT_SECONDS", 1)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        status, _, log = run("ingest", site.source, "--corpus", tmp_path, "--scheduler", address)
    assert (status, log) == (1, f"dpu: error: No Dask scheduler answers at {address}.\n")
    assert files(tmp_path) == []


def test_an_error_on_a_local_worker_shows_no_traceback(tmp_path):
    (tmp_path / "a.warc").write_bytes(b"this is no archive\n")
    done = subprocess.run(
        [*DPU, "ingest", "a.warc", "--corpus", "corpus"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    *progress, last = done.stderr.splitlines()
    assert (done.returncode, last) == (
        2,
        f"dpu: error: {tmp_path}/a.warc does not start with a WARC record.",
    )
    assert all(line[:2].isdigit() for line in progress)
    assert not (tmp_path / "corpus").exists()


@pytest.mark.parametrize(
    ("number", "send"),
    [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill)],
    ids=["ctrl-c", "sigterm"],
)
def test_an_interrupted_ingest_leaves_no_file_and_no_process(site, tmp_path, number, send):
    command = [*DPU, "ingest", site.source, "--corpus", tmp_path / "corpus", "--segment-rows", "1"]
    with psutil.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell starts a background job with Ctrl-C ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any("Reading pages" in line for line in process.stderr)
        children = process.children(recursive=True)
        send(process.pid, number)
        assert process.stderr.read() == "dpu: error: Interrupted.\n"
    assert process.returncode == 128 + number
    alive = psutil.wait_procs(children, timeout=5)[1]
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    assert files(tmp_path) == []


def test_a_job_that_is_told_to_stop_says_so_and_frees_its_locks(site, cluster, tmp_path):
    (job := tmp_path / "job.toml").write_text(
        f"sources = '{site.source}'\ncorpus = 'corpus'\nseeds = '{site.seeds_file}'\nout = 'out'\n"
        "[ingest]\nsegment_rows = 1"
    )
    command = [*DPU, "run", job, "--scheduler", cluster.address]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("Reading pages" in line for line in process.stderr)
        process.terminate()
        assert process.stderr.read() == "dpu: error: Interrupted.\n"
    assert (process.returncode, dpu.status(job)["state"]) == (143, "cancelled")
    assert not list(tmp_path.rglob("lock.json"))


def test_a_scheduler_that_dies_gives_one_sentence_and_status_1(site, tmp_path):
    with dask_cluster(tmp_path, workers=1) as doomed:
        doomed.client.close()
        command = [
            *DPU,
            "ingest",
            site.source,
            "--corpus",
            tmp_path / "corpus",
            "--segment-rows",
            "1",
            "--scheduler",
            doomed.address,
        ]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            assert any("Reading pages" in line for line in process.stderr)
            os.kill(doomed.pid, signal.SIGKILL)
            said = [line for line in process.stderr if not line[:2].isdigit()]
    assert process.returncode == 1
    assert len(said) == 1
    assert "connection to the cluster was lost" in said[0]
    assert not (tmp_path / "corpus").exists()


def test_a_terminal_gets_bars(site, cluster, tmp_path):
    shown = on_a_terminal(
        "ingest", site.source, "--corpus", tmp_path, "--scheduler", cluster.address
    )
    assert "━" in shown
    assert "Reading pages" in shown


def test_top_hides_seeds_and_stops_at_k(run, site):
    def rows(*options):
        return list(
            map(json.loads, run("top", site.out, "--format", "jsonl", *options)[1].splitlines())
        )

    everything = rows("--all", "--with-seeds")
    others = [row for row in everything if not row["is_seed"]]
    assert everything == dpu.top(site.out, None, with_seeds=True).to_pylist()
    assert (rows(), rows("-k", 3), rows("-k", 10**30), rows("-k", 0)) == (
        others[:20],
        others[:3],
        others,
        [],
    )
    header, *lines = run("top", site.out, "-k", 3)[1].splitlines()
    assert all(row["url"] == row["id"] for row in everything)  # so the table shows it once
    assert header.split() == [name for name in everything[0] if name != "url"]
    assert [line.split()[1] for line in lines] == [row["id"] for row in others[:3]]


def test_the_table_fits_a_terminal(site):
    lines = on_a_terminal("top", site.out, columns=70).splitlines()
    assert lines[0].split() == ["rank", "id", "title", "score"]
    assert max(map(len, lines)) <= 70


def test_a_pages_text_stays_text(run, client, tmp_path):
    pages = {"=1+1": "@SUM(A1)", "-5": "\x1b[2Jwiped\x9b\u202e", "a\nb": '+"x", y', "seed": "plain"}
    source = write_jsonl(
        tmp_path / "a.jsonl", [{"id": id, "text": text} for id, text in pages.items()]
    )
    dpu.ingest(source, tmp_path / "corpus", client=client)
    dpu.rank(tmp_path / "corpus", ["seed"], tmp_path / "out", client=client)
    shown = {
        form: run("top", tmp_path / "out", "--with-seeds", "--format", form)[1]
        for form in ("table", "csv", "jsonl")
    }
    assert all(text.replace("\n", "").isprintable() for text in shown.values())
    assert {
        row["id"]: row["title"] for row in map(json.loads, shown["jsonl"].splitlines())
    } == pages
    cells = {row["id"]: row["title"] for row in csv.DictReader(io.StringIO(shown["csv"]))}
    assert cells == {"'=1+1": "'@SUM(A1)", "-5": "[2Jwiped", "a b": '\'+"x", y', "seed": "plain"}


def test_a_closed_pipe_is_no_error(site):
    with subprocess.Popen(
        [*DPU, "top", site.out, "--all"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("command", ["--help", "top {out}", "info {corpus}", "info {model}"])
def test_looking_imports_nothing_heavy(site, command):
    arguments = command.format(**vars(site)).split()
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dpu", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "dpu.cli.main" in imported
    assert not imported & {"dask", "distributed", "numba", "sklearn", "zarr", "scipy"}


def test_commands_that_fit_nothing_start_without_the_slowest_imports():
    code = """
import sys
from dpu.cli.commands import COMMANDS
from dpu.cli.startup import load_as_program
for name in ("score", "filter", "ingest"):
    load_as_program(COMMANDS[name], is_local=False)
print(*sys.modules)
import numpy
numpy.testing.assert_equal(1, 1)
"""
    imported = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "dpu.engine.score.pipeline" in imported
    slow = "botocore dask.array numpy.f2py pandas rich.console scipy.special sklearn zarr"
    assert not imported.intersection(slow.split())


@pytest.mark.parametrize(("form", "shown"), [("table", "??"), ("csv", "東京"), ("jsonl", "東京")])
def test_top_works_in_an_ascii_locale(ingest, client, tmp_path, form, shown):
    corpus = ingest([{"id": "a", "text": "x"}, {"id": "東京", "text": "y"}])["corpus"]
    dpu.rank(corpus, ["a"], tmp_path / "out", client=client)
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert (
        shown
        in subprocess.check_output(
            [*DPU, "top", tmp_path / "out", "--format", form], env=environment
        ).decode()
    )
