"""Print each case's ratio to its fastest peer, worst first."""

import sys
import traceback

from benchmarks.harness import list_cases, time_case
from benchmarks.results import ResultTable, create_parser, format_table


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("pattern", nargs="?", default="", help='words in the names to run, such as "glm: poisson"')
    arguments = parser.parse_args()
    table, timings = ResultTable(name="speed", key_column_count=1, is_saved=arguments.save), []
    failed_names = []
    for case in list_cases(arguments.pattern):
        try:
            timings.append(timing := time_case(case))
        except FileNotFoundError as error:
            print(f"{case.name}: skipped, no {error.filename}", file=sys.stderr)
            continue
        except Exception:
            # One broken case must not discard the rest of a long run.
            failed_names.append(case.name)
            traceback.print_exc()
            continue
        table.add_row(timing.build_row())
        if timing.inexact_peers:
            print(f"    less accurate, and so not counted: {', '.join(timing.inexact_peers)}")
    if timings:
        print(format_table([timing.build_row() for timing in sorted(timings, key=lambda timing: timing.ratio)]))
    if failed_names:
        sys.exit(f"These cases raised: {'; '.join(failed_names)}")


if __name__ == "__main__":
    main()
