"""Writing the report."""

import logging
import math
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import jinja2

from rltrain.outputs.files import long_path, write_bytes
from rltrain.workflows.report import charts, tables
from rltrain.workflows.report.configs import differences, group_seeds
from rltrain.workflows.report.runs import LESSON, PHASES, REWARD, read_runs

logger = logging.getLogger(__name__)

LAST_WORDS = re.compile(rb"Made by rltrain \S+</p>\s*</footer>")  # of page.html


def is_report(path: Path) -> bool:
    """Whether the file is a report, of this release or an earlier one."""
    try:
        return bool(LAST_WORDS.search(long_path(path, room=0).read_bytes()))
    except OSError:
        return False


def write_report(paths: Sequence[Path], output: Path) -> None:
    """Compare the runs in, or below, these folders."""
    runs = read_runs(paths)
    configs = group_seeds(runs)
    notes = [(run.name, note) for run in runs for note in run.notes]
    for name, note in notes:
        logger.warning("%s %s", name, note)

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(number=_number, count=_count, duration=_duration)
    page = templates.get_template("page.html").render(
        runs=[run for config in configs for run in config.runs],
        configs=configs,
        notes=notes,
        behaviors=sorted({behavior for run in runs for behavior in run.curves}),
        differences=differences(configs),
        version=version("rltrain"),
        charts=charts,
        tables=tables,
        LESSON=LESSON,
        PHASES=PHASES,
        REWARD=REWARD,
    )
    write_bytes(output, page.encode(errors="replace"))
    logger.info("The report is %s.", output)


def _number(value: float, scale: float) -> str:
    """Format a value with as many decimals as give four digits to a number as large as `scale`."""
    decimals = 3 - math.floor(math.log10(scale)) if scale else 0
    return f"{value:z,.{min(max(decimals, 0), 8)}f}".replace("-", "\N{MINUS SIGN}")


def _count(value: float) -> str:
    return f"{value:,.0f}"


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
