"""Run the drills, from the repository's root: `python -m scripts.drills`."""

import logging
import sys
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import click

from scripts.drills import disk, fuzzing, kills, memory
from scripts.drills.results import DrillResults

DRILLS = {
    "kills": partial(kills.drill, kills=10),
    "disk": partial(disk.drill, moments=20),
    "fuzz": partial(fuzzing.drill, cases=200),
    "memory": memory.drill,
}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(DRILLS)))
@click.option("--seed", default=0, show_default=True)
@click.option(
    "--small-disk",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help=f"Only fill this folder's disk, of at most {disk.SMALL:,} bytes, for real.",
)
def main(names: tuple[str, ...], seed: int, small_disk: Path | None) -> None:
    drills = {name: DRILLS[name] for name in names or DRILLS}
    failed = False
    logging.getLogger().addHandler(logging.NullHandler())  # the runs' warnings are expected
    for name, drill in ({"small disk": disk.fill} if small_disk else drills).items():
        results = DrillResults()
        with TemporaryDirectory(dir=small_disk) as folder:
            drill(Path(folder), Random(seed), results)
        print(f"{name}\n{results}", flush=True)
        failed |= bool(results.failures)
    sys.exit(failed)


if __name__ == "__main__":
    main()
