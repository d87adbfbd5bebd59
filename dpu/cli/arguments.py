"""The commands and their arguments."""

import argparse
from typing import NoReturn

from dpu.cli import flags
from dpu.cli.exporting import add_export_flags
from dpu.errors import InputError
from dpu.version import __version__


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}; see '{self.prog} --help'.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="dpu",
        description="Rank a large collection of pages from a few known-good ones.",
        epilog="Try 'dpu demo' first. Exit status: 0 done, 1 failed, 2 bad usage or input, "
        "3 a guard held the ranking back, 4 another run holds the lock.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"dpu {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, example: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose[0].upper()}{purpose[1:]}.",
            epilog=f"example:\n  dpu {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            argument_default=argparse.SUPPRESS,
            # An abbreviation that works today would break when a longer flag is added.
            allow_abbrev=False,
        )

    demo = command("demo", "rank real pages that are already on this machine", "my-demo")
    demo.add_argument("folder", nargs="?", metavar="DIR", help="where to work (default: dpu-demo)")

    ingest = command("ingest", "read pages into a corpus", "pages.jsonl.gz --corpus corpus.zarr")
    flags.add_ingest_flags(ingest)

    rank = command(
        "rank",
        "fit a model to the seeds, and rank every page",
        "corpus.zarr --seeds seeds.txt --out ranked",
    )
    flags.add_fit_flags(rank)
    rank.add_argument("--out", required=True, help="the folder of rankings")

    top = command("top", "show the best pages of a ranking", "ranked -k 100 --format csv")
    flags.add_top_flags(top)

    export = command(
        "export",
        "write a selection of pages, or their documents",
        "ranked --fraction 0.1 --per-host 1000 --documents --to selected/",
    )
    add_export_flags(export)

    explain = command("explain", "say why a page has its score", "ranked https://a.example/page")
    report = command("report", "write OUT/report.html, on whether to trust a ranking", "ranked")
    for looking in (explain, report):
        looking.add_argument("out", metavar="OUT")
        looking.add_argument("--seed-set", metavar="NAME", help="which of a job's rankings")
    explain.add_argument("id", metavar="ID", help="the page's id or URL")

    fit = command(
        "fit", "fit a model to the seeds", "corpus.zarr --seeds seeds.txt --model model.zarr"
    )
    flags.add_fit_flags(fit)
    fit.add_argument("--model", required=True, help="where to store the model")

    score = command(
        "score",
        "rank every page with a fitted model",
        "corpus.zarr --model model.zarr --out ranked",
    )
    score.add_argument("corpus", metavar="CORPUS")
    score.add_argument("--model", required=True, help="a model, from this corpus or another")
    score.add_argument("--out", required=True, help="the folder of rankings")

    run = command("run", "ingest, rank and publish as a job file says", "job.toml")
    submit = command(
        "submit", "hand a job to a running cluster", "job.toml --scheduler tcp://127.0.0.1:8786"
    )
    for starting in (run, submit):
        starting.add_argument("job", metavar="JOB.toml")
        starting.add_argument(
            "--force",
            action="store_true",
            help="publish even if a guard objects, or nothing has changed",
        )

    init = command("init", "write a commented job file", "nightly.toml")
    init.add_argument("path", nargs="?", metavar="JOB.toml", help="(default: job.toml)")

    status = command("status", "show how a job is going, or went", "job.toml")
    cancel = command("cancel", "stop a job that is running", "job.toml")
    rollback = command("rollback", "make an earlier ranking the current one", "ranked")
    for operating in (status, cancel, rollback):
        operating.add_argument("path", metavar="JOB.toml|OUT")
    rollback.add_argument("--to", metavar="RUN", help="(default: the run before the current one)")

    gc = command("gc", "remove old runs, and data that no run uses", "job.toml --keep 3")
    gc.add_argument("path", metavar="JOB.toml|OUT|CORPUS")
    gc.add_argument(
        "--keep", type=int, metavar="N", help="published runs (default: the job's keep_runs, or 7)"
    )
    for writing in (run, gc):
        writing.add_argument("--dry-run", action="store_true", help="only say what would be done")

    verify = command("verify", "check every stored object", "corpus.zarr")
    verify.add_argument("path", metavar="CORPUS|MODEL|OUT")

    info = command("info", "describe a corpus, a model or a ranking", "corpus.zarr")
    info.add_argument("path", metavar="PATH")

    for computing in (demo, ingest, rank, fit, score, run, submit, verify, export):
        flags.add_cluster_flags(computing)
    for summarising in (each for each in commands.choices.values() if each is not top):
        summarising.add_argument("--json", action="store_true", help="print the summary as JSON")
    return parser
