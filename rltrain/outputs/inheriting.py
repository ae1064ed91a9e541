"""Taking over a run's folder that has no manifest, as when ML-Agents wrote it."""

import json
import logging

from rltrain.errors import RunError
from rltrain.outputs.files import write_bytes
from rltrain.outputs.folder import RunFolder

logger = logging.getLogger(__name__)

REPLACEABLE = ("*.yaml", "*.onnx", "*/*.onnx", "*/*.pt", "run_logs/*.json", "run_logs/*.log")


def back_up(folder: RunFolder) -> None:
    """Copy all that a run may write over. After a failed attempt, the first copies stand."""
    backup = folder.logs / "backup"
    for path in [path for pattern in REPLACEABLE for path in folder.path.glob(pattern)]:
        copy = backup / path.relative_to(folder.path)
        try:
            if not copy.exists():
                write_bytes(copy, path.read_bytes())
        except OSError as error:
            raise RunError(f"Cannot make a backup of {path}: {error.strerror}.") from error
    logger.info("The run's files as they were are kept in %s.", backup)


def read_status(folder: RunFolder) -> tuple[dict[str, int], dict[str, float]]:
    """The lesson of each parameter, and the rating of each behaviour that has one."""
    path = folder.status
    try:
        entries = json.loads(path.read_bytes()).items()
        lessons = {name: int(each["lesson_num"]) for name, each in entries if "lesson_num" in each}
        return lessons, {name: float(each["elo"]) for name, each in entries if "elo" in each}
    except (OSError, ValueError, TypeError, AttributeError):
        logger.warning("%s is missing or damaged, so any lessons and ratings start again.", path)
        return {}, {}
