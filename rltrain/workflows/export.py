"""Exporting a saved policy."""

import logging
from collections.abc import Collection
from functools import partial
from pathlib import Path

from rltrain.environments.unity.image_order import scrambled_training
from rltrain.errors import UsageError
from rltrain.models.export import checked_model, list_form, weakened_model
from rltrain.models.rebuilt_policy import SensorHints
from rltrain.models.saved_model import SavedModel, open_model
from rltrain.outputs.files import long_path, write_bytes
from rltrain.workflows.skill import SkillRequest, find_weakening

logger = logging.getLogger(__name__)


def export(
    model: Path,
    output: Path,
    behavior: str | None = None,
    hints: SensorHints | None = None,
    unity_package: int | None = None,  # the major version, in place of the one that the run knows
    imports: Collection[str] = (),
    allow_variables: Collection[str] = (),
    *,
    force: bool = False,
    skill: SkillRequest | None = None,  # weakens the model, which takes its environment
) -> None:
    saved = open_model(model, behavior, imports, allow_variables)
    if not force and (reason := _reason_to_keep(output, saved, is_weakened=bool(skill))):
        raise UsageError(f"{output} exists, and {reason}. Choose another name, or add --force.")
    rebuilt = saved.rebuilt(hints)
    checkpoint = rebuilt.checkpoint
    if reason := scrambled_training(checkpoint.spec, saved.image_order):
        raise UsageError(f"Cannot export {saved.behavior}: {reason}.")
    form = list_form(checkpoint, unity_package)  # refuses a missing flag as bad usage
    content = checked_model(checkpoint, rebuilt.policy, unity_package=unity_package)
    if skill:
        weakened = partial(weakened_model, checkpoint, rebuilt.policy, form, skill.skill)
        content = weakened(find_weakening(saved, weakened, skill))
    write_bytes(output, content)
    name, steps = checkpoint.behavior, checkpoint.steps
    logger.info("Exported %s at step %d to %s, with %s.", name, steps, output, checkpoint.spec)


def _reason_to_keep(output: Path, saved: SavedModel, *, is_weakened: bool) -> str | None:
    """Say why a file must stay. An earlier export of the same behaviour may be replaced."""
    if not long_path(output).exists():
        return None
    try:
        earlier = open_model(output)
    except UsageError:
        return "is not a model that this rltrain can read"
    if not earlier.label:
        return "rltrain did not write it"
    if earlier.behavior != saved.behavior:
        return f"is the model of {earlier.behavior!r}"
    if earlier.run and not (saved.run and saved.run.path.samefile(earlier.run.path)):
        return f"belongs to the run {earlier.run}"
    if is_weakened and earlier.label.skill is None:
        return "is a model at full skill"
    return None
