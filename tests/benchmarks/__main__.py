"""Measure Plural and its peers side by side: `python -m tests.benchmarks [ROW…]`. Linux only."""

import argparse
import shlex
import sys
from pathlib import Path

from tests.benchmarks import environments, measuring, report
from tests.benchmarks.rows import ROWS


def parse():
    rows = "\n".join(f"  {name:14}{row.work}" for name, row in ROWS.items())
    parser = argparse.ArgumentParser(
        prog="python -m tests.benchmarks",
        description=__doc__,
        epilog=f"rows:\n{rows}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="all of them, unless given")
    parser.add_argument("--runs", type=int, metavar="N", help="runs of each side")
    parser.add_argument("--alone", action="store_true", help="measure only Plural")
    parser.add_argument("--side", default="", metavar="TEXT", help="only sides with this in a name")
    parser.add_argument("--under", default="", metavar="COMMAND", help="a profiler for each run")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="also write the table here")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"There is no row {unknown[0]}. Choose from: {', '.join(ROWS)}")
    return options


def main():
    options = parse()
    environments.isolate()
    environments.compile_plural()
    measured = []
    for name in options.rows or ROWS:
        row = ROWS[name]
        sides = [side for side in row.sides if options.side in side.name]
        if options.alone:
            sides = [side for side in sides if not side.peer]
        print(f"\n{name}: {row.work}", flush=True)
        try:
            runs = measuring.interleaved(
                sides, options.runs or row.runs, shlex.split(options.under)
            )
        except measuring.UnmeasuredError as error:
            print(f"  not measured. {error}", flush=True)
            runs = {}
        else:
            print(report.text(row, runs), flush=True)
        measured.append((row, runs))
    table = report.markdown(measured)
    print(f"\n{table}")
    if options.markdown:
        options.markdown.write_text(table + "\n")
    # A missed target is a result. Only a row that couldn't be measured is a failure.
    return int(not all(runs for _, runs in measured))


if __name__ == "__main__":
    sys.exit(main())
