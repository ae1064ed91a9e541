"""A run's results folder, in ML-Agents' layout."""

import filecmp
import logging
import shutil
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path

from rltrain.config.names import check_folder_name
from rltrain.errors import UsageError
from rltrain.logs import readable
from rltrain.outputs.curves import EVENT_FILES
from rltrain.outputs.files import long_path, replacing, retry, writing

logger = logging.getLogger(__name__)

LATEST, BEST, BEST_MODEL = "checkpoint.pt", "best.pt", "best.onnx"  # in a behaviour's folder
LOOP_PHASES = ("environment", "acting", "learning", "evaluating", "recording")  # in timers.json
# The files that a resume may write over or remove.
REPLACEABLE = ("configuration.yaml", "*.onnx", "*/*.onnx", "*/*.pt", "run_logs/*.json")
WEIGHTS = ("*/*.pt", "*.onnx", "*/*.onnx", "*.nn", "*/*.nn", "*/*.ckpt*")
# Any one of these shows that a run was here: ours, or one of ML-Agents with torch or TensorFlow.
RESULTS = (
    *WEIGHTS,
    *("configuration.yaml", f"*/{EVENT_FILES}", "*/*.npz", "*/*.hdf5"),
    *("run_logs/manifest.json", "run_logs/training_status.json", "run_logs/timers.json"),
)


class RunFolder:
    """The paths within one run's results folder, and its backup of replaced files."""

    def __init__(self, path: Path) -> None:
        self._as_given = long_path(path)
        # Absolute, since an environment may change the working directory.
        self.path = path = self._as_given.absolute()
        self.logs = path / "run_logs"
        self.configuration = path / "configuration.yaml"
        self.manifest = self.logs / "manifest.json"
        self.launch = self.logs / "launch.json"
        self.summary = self.logs / "summary.json"
        self.progress = self.logs / "progress.csv"
        self.advice = self.logs / "advice.txt"
        self.timers = self.logs / "timers.json"
        self.status = self.logs / "training_status.json"
        self.backup = self.logs / "backup"
        self.lock = self.logs / "lock"

    def __str__(self) -> str:
        return readable(str(self._as_given))

    def shown(self, path: Path) -> Path:
        """A path in this folder, as the user would type it."""
        return self._as_given / path.relative_to(self.path)

    def allows(self, behavior: str) -> bool:
        """Whether a behaviour of this name can have a folder here."""
        is_taken = behavior.lower() in (self.logs.name, self.configuration.name)
        return not (is_taken or check_folder_name(behavior))

    def of(self, behavior: str) -> Path:
        if reason := check_folder_name(behavior):
            raise UsageError(f"The behavior name {reason}. Rename the behavior.")
        if not self.allows(behavior):
            raise UsageError(f"The behavior name {behavior!r} is taken. Rename the behavior.")
        return self.path / behavior

    def model(self, behavior: str) -> Path:
        """The behaviour's model to ship."""
        return self.path / f"{behavior}.onnx"

    def numbered(self, behavior: str, steps: int, suffix: str) -> Path:
        return self.of(behavior) / f"{behavior}-{steps}{suffix}"

    def numbered_files(self, behavior: str, suffix: str) -> dict[int, Path]:
        """The behaviour's files of one kind that exist, by step, oldest first."""
        paths = self.of(behavior).glob(f"*{suffix}")
        found = {
            path.name.removeprefix(f"{behavior}-").removesuffix(suffix): path for path in paths
        }
        return dict(sorted((int(step), path) for step, path in found.items() if step.isdecimal()))

    def matching(self, *patterns: str) -> list[Path]:
        return [path for pattern in patterns for path in self.path.glob(pattern)]

    def is_run(self) -> bool:
        """Whether this is the folder of a run, ours or ML-Agents', that got as far as to write."""
        if not self.logs.is_dir():
            return self.configuration.exists() and self.has_weights()
        # While ML-Agents trains in the Editor, its run_logs/ is empty.
        return any(self.logs.iterdir()) or bool(self.matching(f"*/{EVENT_FILES}"))

    def has_results(self) -> bool:
        """Whether a run has written here. One that failed before training needs no --force."""
        return bool(self.matching(*RESULTS))

    def has_weights(self) -> bool:
        return bool(self.matching(*WEIGHTS))

    def copy_to_backup(self, paths: Iterable[Path]) -> None:
        """Keep a copy of each file, unless the backup has an equal one already."""
        for path in paths:
            with writing(self.backup):
                copy = next(
                    place
                    for place in self._places_in_backup(path)
                    if not place.exists() or filecmp.cmp(place, path, shallow=False)
                )
                if not copy.exists():
                    with path.open("rb") as source, replacing(copy) as target:
                        shutil.copyfileobj(source, target)

    def move_to_backup(self, path: Path) -> None:
        """Put a file out of the run's way. This works even if the file cannot be read."""
        place = next(each for each in self._places_in_backup(path) if not each.exists())
        with writing(place):
            place.parent.mkdir(parents=True, exist_ok=True)
            retry(path.rename, place)
        logger.info("%s is kept as %s.", path.name, self.shown(place))

    def _places_in_backup(self, path: Path) -> Iterator[Path]:
        """The file's own place, then numbered ones for later files of the same name."""
        place = self.backup / path.relative_to(self.path)
        yield place
        yield from (place.with_stem(f"{place.stem}.{number}") for number in count(2))
