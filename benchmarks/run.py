"""Time jaxglm beside other GLM libraries, and print the results as Markdown."""

import argparse
import sys
import tempfile
import traceback
from importlib.metadata import distributions
from pathlib import Path

import report
from cases import CASES, Case, simulate
from contenders import CONTENDERS, Contender, entrants, started_jax
from measure import in_fresh_process, measure, store

LIBRARIES = sorted({contender.library for contender in CONTENDERS})


def parse_arguments() -> argparse.Namespace:
    names = [case.name for case in CASES]
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"cases: {', '.join(names)}")
    parser.add_argument("cases", nargs="*", help="case names or prefixes (default: all)")
    parser.add_argument("--only", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--shrink", type=int, default=1, help="divide rows or fits by this")
    arguments = parser.parse_args()
    for prefix in arguments.cases:
        if not any(name.startswith(prefix) for name in names):
            parser.error(f"no case starts with {prefix!r}; the cases are {', '.join(names)}")
    if arguments.shrink < 1:
        parser.error("--shrink must be at least 1")
    return arguments


def device_kind() -> str:
    return started_jax().devices()[0].device_kind


def run_case(case: Case, contenders: list[Contender]) -> bool:
    """Print one table. A contender that fails is reported, and the others still run."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "case.pickle")
        store(case, simulate(case), path)
        input_bytes = path.stat().st_size
        for contender in contenders:
            try:
                rows.append(measure(case, contender, path))
            except Exception:
                traceback.print_exc()
                print(f"**{contender.name} failed on `{case.name}`.**\n")
    if rows:
        print(report.table(case, input_bytes, rows), flush=True)
    return len(rows) == len(contenders)


def main() -> int:
    arguments = parse_arguments()
    libraries = [name for name in arguments.only if any(True for _ in distributions(name=name))]
    device = in_fresh_process(device_kind)  # JAX started here would hold most of a GPU's memory
    print(report.header(libraries, device), flush=True)
    if absent := sorted(set(arguments.only) - set(libraries)):
        print(f"Not installed: {', '.join(absent)}.\n")

    succeeded = True
    for case in CASES:
        if not case.name.startswith(tuple(arguments.cases) or ""):
            continue
        if case.needs_gpu and device == "cpu":
            print(f"Skipped without a GPU: `{case.name}`.\n")
        elif contenders := [each for each in entrants(case) if each.library in libraries]:
            succeeded &= run_case(case.shrunk(arguments.shrink), contenders)
    print(report.NOTES)
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
