"""`rltrain report`."""

import glob
from importlib.util import find_spec
from pathlib import Path

import click

from rltrain.cli.options import PATH, debug_option
from rltrain.cli.output_file import refuse_existing
from rltrain.errors import UsageError
from rltrain.outputs.files import long_path


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The .html file to write.")
@click.option("--force", is_flag=True, help="Overwrite the output file even if it is no report.")
@debug_option
def report(runs: tuple[Path, ...], output: Path, force: bool) -> None:
    """Compare runs in one page that opens offline.

    Each RUN is a run's folder, of rltrain or of ML-Agents, or a folder that holds runs. It may
    be a pattern, such as results/ppo-*.
    """
    if output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"-o {output}: the name must end in .html.")
    for package in ("jinja2", "matplotlib", "scipy"):
        if find_spec(package) is None:
            raise UsageError(f'A report needs {package}. Run: pip install "rltrain[report]"')

    from rltrain.workflows.report.page import is_report, write_report

    if not is_report(output):
        refuse_existing(output, force)
    write_report([path for run in runs for path in _expanded(run)], output)


def _expanded(run: Path) -> list[Path]:
    """Expand a pattern, since Windows' shells do not. A path that exists is taken literally."""
    parts = run.parts
    if long_path(run, room=0).exists() or not any(sign in str(run) for sign in "*?["):
        return [run]
    # Leading folders that exist are taken literally too, as in `results [old]/*`.
    count = len(parts) - 1
    while count and not long_path(Path(*parts[:count])).is_dir():
        count -= 1
    folder, pattern = Path(*parts[:count]), str(Path(*parts[count:]))
    matches = glob.glob(pattern, root_dir=long_path(folder), recursive=True)  # noqa: PTH207
    if not matches:
        raise UsageError(f"Nothing matches {run}. Name a run's folder, or a folder of runs.")
    return [folder / match for match in sorted(matches)]
