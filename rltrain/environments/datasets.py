"""Reads recorded episodes in a task's own spaces: a Minari dataset, or an `.npz` of arrays."""

import json
import zipfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rltrain.environments.misreadings import warn_once
from rltrain.environments.spaces import cause_of
from rltrain.environments.spec_spaces import spaces_of
from rltrain.errors import RunError, UsageError
from rltrain.specs import Actions, Array, BehaviorSpec

MINARI_PREFIX = "minari:"
ARRAYS = "observations", "actions", "terminations", "truncations"  # the last may be left out
MOST_BYTES = 16 * 10**9  # of an `.npz`, once unpacked


class RecordedSteps(NamedTuple):
    """N steps in a row."""

    observations: tuple[Array, ...]
    actions: Actions
    terminal: Array  # [N] the action truly ended its episode
    begins: Array  # [N] the step is the first of an episode


def is_dataset(path: Path) -> bool:
    is_minari = path.as_posix().startswith(MINARI_PREFIX) or (path / "data/metadata.json").exists()
    return is_minari or path.suffix.lower() == ".npz"


def read_dataset(path: Path, spec: BehaviorSpec) -> list[RecordedSteps]:
    spaces, parts = spaces_of(spec, str(path)), []
    try:
        for seen, taken, terminal, ended in (_npz if path.suffix.lower() == ".npz" else _minari)(
            path
        ):
            actions, count = spaces.read_actions(taken), len(ended)
            observations = spaces.batched_observations(seen)
            # An episode's last observation may follow its last action.
            if len(actions.discrete) != count or {len(x) - count for x in observations} - {0, 1}:
                lengths = f"{len(observations[0])} observations and {len(actions.discrete)} actions"
                raise ValueError(f"its arrays differ in length: {lengths} for {count} steps")
            if not all(np.isfinite(each).all() for each in (*observations, actions.continuous)):
                raise ValueError("it holds NaN or infinity")
            continuous, discrete = actions
            if ((discrete < 0) | (discrete >= spec.actions.branches) | (discrete % 1 > 0)).any():
                raise ValueError("it holds choices outside the action space")
            if (np.abs(continuous) > 1.001).any():
                warn_once(f"{path} holds actions outside the action space, which are clipped.")
            actions = Actions(continuous.clip(-1, 1), discrete.astype(np.int64))
            begins = np.roll(ended, 1) | (np.arange(count) == 0)
            parts.append(
                RecordedSteps(tuple(x[:count] for x in observations), actions, terminal, begins)
            )
    except (
        OSError,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        zipfile.BadZipFile,
        RunError,
    ) as error:
        cause = cause_of(error).removeprefix(f"{path}: ")
        raise UsageError(f"{path} does not hold demonstrations of {spec}: {cause}.") from error
    return parts


def _npz(path: Path) -> Iterator[tuple[Any, Any, Array, Array]]:
    """A part of a Dict or Tuple space is named like `observations/image` or `actions/0`."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
            raise ValueError(f"it unpacks to over {MOST_BYTES // 10**9} GB")
    arrays: dict[Any, Any] = {}
    with np.load(path, allow_pickle=False) as file:
        for name in (each for each in file.files if each.startswith(ARRAYS)):
            *parents, last = (int(x) if x.isdecimal() else x for x in name.split("/"))
            holder = arrays
            for key in parents:
                holder = holder.setdefault(key, {})
            holder[last] = file[name]
        if missing := [name for name in ARRAYS[:-1] if name not in arrays]:
            raise ValueError(f"it has no array named {missing[0]}, only {', '.join(file.files)}")
    terminal = np.ravel(arrays["terminations"]).astype(bool)
    ended = terminal | np.ravel(arrays.get("truncations", False)).astype(bool)
    yield _with_tuples(arrays["observations"]), _with_tuples(arrays["actions"]), terminal, ended


def _with_tuples(nest: Any) -> Any:
    is_numbered = isinstance(nest, dict) and nest.keys() == set(range(len(nest)))
    return tuple(nest[n] for n in range(len(nest))) if is_numbered else nest


def _minari(path: Path) -> Iterator[tuple[Any, Any, Array, Array]]:
    if find_spec("minari") is None:
        raise UsageError(f'{path} needs Minari. Run: pip install "rltrain[minari]"')
    import minari

    if (name := path.as_posix()).startswith(MINARI_PREFIX):
        path = minari.storage.get_dataset_path(name := name.removeprefix(MINARI_PREFIX))
        if not (path / "data").exists():
            raise UsageError(f"Minari has no dataset {name} here. Run: minari download {name}")
    # Without its spaces, Minari would import and make the environment that the dataset names.
    metadata = json.loads((path / "data" / "metadata.json").read_bytes())
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise ValueError("its metadata lacks the spaces")
    for episode in minari.MinariDataset(path / "data"):
        terminal = np.array(episode.terminations, bool)
        yield episode.observations, episode.actions, terminal, np.zeros_like(terminal)
