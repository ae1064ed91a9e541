"""The order of the floats in Unity's uncompressed images, and which weights suit which order.

Packages up to 4.0.0 write pixel by pixel (`hwc`), and later ones channel by channel (`chw`). Both
give a model in Unity the true image, so weights that learned from true images suit both.
`env_settings.float_image_order` overrules the order that the package's version suggests.
Early releases of rltrain read `hwc` from every package, and stored that as the setting.
"""

from typing import Any

from rltrain.environments.unity.versions import PACKAGE_KEY, parse_release
from rltrain.specs import BehaviorSpec

FIRST_CHANNEL_BY_CHANNEL = (4, 0, 1)
# In a spec's metadata: the order in which the floats were read, and whether the setting chose it.
ORDER_KEY, IS_SET_KEY = "float_image_order", "float_image_order_is_set"

_SETTING = "env_settings.float_image_order"


def package_order(version: str) -> str:
    return "chw" if parse_release(version) >= FIRST_CHANNEL_BY_CHANNEL else "hwc"


def player_metadata(version: str, setting: str | None) -> dict[str, Any]:
    """What a spec records of the player that gave it, and of how its images are read."""
    return {
        PACKAGE_KEY: version,
        ORDER_KEY: setting or package_order(version),
        IS_SET_KEY: setting is not None,
    }


def read_order(spec: BehaviorSpec, setting: str | None = None) -> str:
    """The order in which a spec's images are read. `setting` counts if the spec records none."""
    return str(spec.metadata.get(ORDER_KEY) or setting or "hwc")


def chosen_order(saved: BehaviorSpec, stored_setting: str | None) -> str | None:
    """The setting with which saved weights play: the order that their user chose, if any."""
    order = read_order(saved, stored_setting)
    return order if saved.metadata.get(IS_SET_KEY, order == "chw") else None


def scrambled_training(saved: BehaviorSpec, stored_setting: str | None) -> str | None:
    """Say that saved weights have learned from scrambled images, if they have."""
    version = str(saved.unity_package)
    is_misread = read_order(saved, stored_setting) != package_order(version)
    if not (is_misread and _has_channels(saved)) or chosen_order(saved, stored_setting):
        return None
    return (
        f"an earlier rltrain scrambled the uncompressed images of package {version}, and the "
        "weights have learned from those. They would play wrongly in Unity, so train anew"
    )


def order_conflict(
    saved: BehaviorSpec, stored_setting: str | None, present: BehaviorSpec
) -> str | None:
    """Say why saved weights would see other images here than in training, and what to change."""
    if not (ORDER_KEY in present.metadata and _has_channels(saved) and _has_channels(present)):
        return None
    if saved.has_spaces:
        return None
    if not (ORDER_KEY in saved.metadata or stored_setting) and present.metadata[IS_SET_KEY]:
        return None  # an early .onnx records no order, so its user must know
    before, now = read_order(saved, stored_setting), read_order(present)
    was, version = saved.unity_package, present.metadata[PACKAGE_KEY]
    if scrambled := scrambled_training(saved, stored_setting):
        return None if now == before and present.metadata[IS_SET_KEY] else scrambled
    if was is None and package_order(version) == "chw":
        if before == now or present.metadata[IS_SET_KEY]:
            return None
        return (
            "the weights do not record their Unity package. If that was 4.0.0 or earlier, set "
            f"{_SETTING} to chw. If it was later, they have learned from scrambled images, so "
            "train anew"
        )
    if package_order(str(was)) == package_order(version):
        if before == now:
            return None
        return f"{_SETTING} was {before} and is now {now}. Set it to {before}"
    if now == "hwc" and package_order(version) == "chw":
        return f"package {version} writes images in another order than {was}. Remove {_SETTING}"
    return None


def mlagents_order_conflict(present: BehaviorSpec) -> str | None:
    """As `order_conflict`, for weights of ML-Agents, which takes floats to be in the shape's order.

    Packages declare channels first from 3.0 on.
    """
    version = str(present.unity_package)
    is_read_otherwise = parse_release(version) >= (3, 0, 0) and read_order(present) == "hwc"
    if not (is_read_otherwise and _has_channels(present)) or present.metadata.get(IS_SET_KEY):
        return None
    return (
        f"ML-Agents scrambles the uncompressed images of package {version}, and the weights have "
        f"learned from those. Set {_SETTING} to chw to scramble them alike, or to hwc to show the "
        "weights the true images, as Unity does to a model"
    )


def _has_channels(spec: BehaviorSpec) -> bool:
    return any(sensor.has_float_channels for sensor in spec.observations)
