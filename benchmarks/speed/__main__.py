"""What the whole pipeline costs, beside its peers and the machine's limits, on two cores.

Each part prints and saves its figures as it ends. The status is 1 if a result is wrong, or if a
target is missed or could not be measured. With --quick, sizes are tiny and only rightness counts.
"""

import argparse
import os
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path

from benchmarks.speed.bench import FULL, QUICK, Bench
from benchmarks.speed.data.__main__ import add_real_flags
from benchmarks.speed.data.real import Real
from benchmarks.speed.parts import (
    billion,
    dense,
    filtering,
    first_run,
    fit,
    large,
    s3,
    startup,
    text,
    warc,
)
from benchmarks.speed.report import Report

PARTS: dict[str, Callable[[Bench, Report], None]] = {
    "text": text.against_fasttext,
    "text-peers": text.against_slower_peers,
    "load-model": filtering.in_process,
    "many": filtering.many_pages,
    "workers": text.workers,
    "fit": fit.four_views,
    "warc": warc.to_corpus,
    "dense": dense.gaussian,
    "large": large.growth,
    "all-rows": large.all_rows,
    "s3": s3.with_latency,
    "startup": startup.commands_alone,
    "first-run": first_run.against_the_second,
    "billion": billion.rehearse,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; or all")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--repeats", type=int, help="of each timed run; default: 3, or 1 if quick")
    work = Path(tempfile.gettempdir(), "dpu-speed")
    parser.add_argument("--work", type=Path, default=work, help="keeps data and results (45 GB)")
    add_real_flags(parser)
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    real = Real(options.data, options.docs, options.work.resolve())
    real.check()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # Every process inherits it.
    folder = real.work / ("quick" if options.quick else "full")
    sizes, repeats = (QUICK, 1) if options.quick else (FULL, 3)
    bench = Bench(real, folder, sizes, options.repeats or repeats)
    bench.warm_up()
    reports = [_run(name, bench, options.quick) for name in options.parts or PARTS]
    print("\n" + "\n".join(f"{report.part}: {report.outcome}" for report in reports))
    print(f"The figures are in {folder / 'results'}.")
    return 0 if all(report.is_passed for report in reports) else 1


def _run(name: str, bench: Bench, is_quick: bool) -> Report:
    print(f"\n{name}", flush=True)
    report = Report(name, is_quick)
    try:
        PARTS[name](bench, report)
    except Exception:  # Its figures so far are kept, and the other parts still run.
        traceback.print_exc()
        report.check("the part ran to its end", False)
    report.save(bench.folder / "results")
    return report


if __name__ == "__main__":
    raise SystemExit(main())
