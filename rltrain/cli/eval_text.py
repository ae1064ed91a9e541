"""The results of `rltrain eval` as text: a few lines for each behaviour, and a table of rows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Report = Mapping[str, Any]  # one behaviour's, row's or seat's part of what `--json` prints


def lines_of(behavior: str, report: Report) -> Iterator[str]:
    yield f"{behavior}: {_summary(report)}"
    for seat in report.get("seats", ()):
        yield f"  as team {seat['team']}: {_summary(seat)}"
    for tag, mean in report["statistics"].items():
        yield f"  {tag}: {_number(mean)}"
    if "rows" in report:
        yield ""
        yield from _table([_cells(row) for row in report["rows"]])
    elif "score" in report:
        parts = [f"Score ({report['measure']}): {_number(report['score'])}"]
        if "baseline" in report:
            parts.append(f"baseline {_number(report['baseline']['score'])}")
        if "passed" in report:
            parts.append(_verdict(report))
        yield f"  {', '.join(parts)}"


def _summary(report: Report) -> str:
    parts = [
        f"mean reward {report['mean_reward']:.3f}",
        f"std of reward {report['std_reward']:.3f}",
    ]
    if "success_rate" in report:
        parts.append(f"success rate {report['success_rate']:.3f}")
    count = report["episodes"]
    parts.append("over 1 episode" if count == 1 else f"over {count} episodes")
    if "wins" in report:
        parts.append("won {wins}, drew {draws}, lost {losses}".format(**report))
    return ", ".join(parts)


def _cells(row: Report) -> list[tuple[str, str]]:
    """Each cell of a row, after its column's heading."""
    cells = [(name, f"{value:.10g}") for name, value in row["parameters"].items()]
    cells.append(("mean reward", _number(row["mean_reward"])))
    if "wins" in row:
        cells.append(("won-drew-lost", "{wins}-{draws}-{losses}".format(**row)))
    if row.get("measure", "reward") != "reward":
        cells.append((row["measure"], _number(row["score"])))
    if "baseline" in row:
        cells.append(("baseline", _number(row["baseline"]["score"])))
    if "passed" in row:
        cells.append(("result", _verdict(row)))
    return cells


def _table(rows: Sequence[Sequence[tuple[str, str]]]) -> Iterator[str]:
    lines = [[heading for heading, _ in rows[0]], *([text for _, text in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        yield "  " + "  ".join(map(str.ljust, line, widths)).rstrip()


def _verdict(report: Report) -> str:
    return "passed" if report["passed"] else f"FAILED: {', and '.join(report['failures'])}"


def _number(value: float | None) -> str:
    return "none" if value is None else f"{value:.3f}"
