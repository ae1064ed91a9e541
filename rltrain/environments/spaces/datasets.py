"""Reads recorded episodes in a task's own spaces: a Minari dataset, or an `.npz` of arrays."""

import json
import zipfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rltrain.environments.spaces.conversion import Spaces, cause_of
from rltrain.environments.spaces.from_spec import PlainSpaces, spaces_of
from rltrain.errors import UsageError
from rltrain.specs import Actions, Array, BehaviorSpec

MINARI_PREFIX = "minari:"
ARRAYS, OPTIONAL_ARRAYS = ("observations", "actions", "terminations"), ("truncations", "rewards")
MOST_BYTES = 16 * 10**9  # of an `.npz`, once unpacked
ROWS_AT_ONCE = 128

# Observations, actions, terminal, ended in either way, and any rewards.
_RawSteps = tuple[Any, Any, Array, Array, Array | None]


class RecordedSteps(NamedTuple):
    """N steps in a row."""

    observations: tuple[Array, ...]
    actions: Actions
    terminal: Array  # [N] the action truly ended its episode
    begins: Array  # [N] the step is the first of an episode
    reward: Array  # [N] NaN if no rewards were recorded
    mask: Array  # [N, C] true where a choice was allowed
    # [episodes, *shape] after each episode's last action, or before it if that is not known.
    last_observations: tuple[Array, ...]


def is_dataset(path: Path) -> bool:
    is_minari = path.as_posix().startswith(MINARI_PREFIX) or (path / "data/metadata.json").exists()
    return is_minari or path.suffix.lower() == ".npz"


def read_dataset(path: Path, spec: BehaviorSpec) -> list[RecordedSteps]:
    spaces, read = spaces_of(spec, str(path)), _npz if path.suffix.lower() == ".npz" else _minari
    try:
        return [_converted(part, spaces) for part in read(path)]
    except UsageError:
        raise
    except Exception as error:  # zipfile, zlib, numpy and h5py share no narrower class
        cause = cause_of(error).removeprefix(f"{path}: ")
        raise UsageError(f"{path} does not hold demonstrations of {spec}: {cause}.") from error


def _converted(part: _RawSteps, spaces: Spaces | PlainSpaces) -> RecordedSteps:
    seen, taken, terminal, ended, reward = part
    (continuous, discrete), count = spaces.read_actions(taken), len(ended)
    # An episode's last observation may follow its last action.
    lengths = {len(each) for each in _leaves(seen)}
    if len(discrete) != count or lengths - {count, count + 1}:
        found = f"{max(lengths)} observations and {len(discrete)} actions"
        raise ValueError(f"its arrays differ in length: {found} for {count} steps")
    _require_finite(continuous, discrete)
    if reward is None:
        reward = np.full(count, np.nan)
    elif len(reward) == count:
        _require_finite(reward)
    else:
        raise ValueError(f"its arrays differ in length: {len(reward)} rewards for {count} steps")
    if ((discrete < 0) | (discrete >= spaces.spec.actions.branches) | (discrete % 1 > 0)).any():
        raise ValueError("it holds choices outside the action space")
    if (np.abs(continuous) > 1.001).any():
        raise ValueError(
            "it holds actions outside the action space. Give them in the task's own units, and "
            "clip them to its bounds if the task does so"
        )
    actions = Actions(continuous.clip(-1, 1), discrete.astype(np.int64))
    begins = np.roll(ended, 1) | (np.arange(count) == 0)
    observations = _observations(seen, min(lengths), spaces)
    lasts = np.flatnonzero(np.roll(begins, -1))
    lasts[-1:] = min(lengths) - 1
    return RecordedSteps(
        tuple(each[:count] for each in observations),
        actions,
        terminal,
        begins,
        reward.astype(np.float32),
        mask=np.ones((count, spaces.spec.actions.mask_size), bool),
        last_observations=tuple(each[lasts] for each in observations),
    )


def _observations(seen: Any, count: int, spaces: Spaces | PlainSpaces) -> tuple[Array, ...]:
    """The first `count`, converted a few at a time, since each conversion makes several copies."""
    columns = tuple(np.empty((count, *x.shape), x.dtype) for x in spaces.spec.observations)
    for start in range(0, count, ROWS_AT_ONCE):
        rows = slice(start, min(start + ROWS_AT_ONCE, count))
        batches = spaces.batched_observations(_rows(seen, rows))
        _require_finite(*batches)
        for column, batch in zip(columns, batches, strict=True):
            column[rows] = batch
    return columns


def _require_finite(*arrays: Array) -> None:
    if not all(np.isfinite(each).all() for each in arrays):
        raise ValueError("it holds NaN or infinity")


def _leaves(nest: Any) -> list[Any]:
    if not isinstance(nest, dict | tuple):
        return [nest]
    children = nest.values() if isinstance(nest, dict) else nest
    return [leaf for child in children for leaf in _leaves(child)]


def _rows(nest: Any, rows: slice) -> Any:
    if isinstance(nest, dict):
        return {key: _rows(child, rows) for key, child in nest.items()}
    return tuple(_rows(child, rows) for child in nest) if isinstance(nest, tuple) else nest[rows]


def _npz(path: Path) -> Iterator[_RawSteps]:
    """A part of a Dict or Tuple space is named like `observations/image` or `actions/0`."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
            raise ValueError(f"it unpacks to over {MOST_BYTES // 10**9} GB")
    arrays: dict[Any, Any] = {}
    with np.load(path, allow_pickle=False) as file:
        for name in (each for each in file.files if each.startswith(ARRAYS + OPTIONAL_ARRAYS)):
            *parents, last = (int(x) if x.isdecimal() else x for x in name.split("/"))
            holder = arrays
            for key in parents:
                holder = holder.setdefault(key, {})
            holder[last] = file[name]
        if missing := [name for name in ARRAYS if name not in arrays]:
            raise ValueError(f"it has no array named {missing[0]}, only {', '.join(file.files)}")
    terminal, truncated = np.ravel(arrays["terminations"]), np.ravel(arrays.get("truncations", 0))
    _require_finite(terminal, truncated)
    terminal, ended = terminal.astype(bool), np.logical_or(terminal, truncated)
    seen, taken = _with_tuples(arrays["observations"]), _with_tuples(arrays["actions"])
    yield seen, taken, terminal, ended, np.ravel(arrays["rewards"]) if "rewards" in arrays else None


def _with_tuples(nest: Any) -> Any:
    is_numbered = isinstance(nest, dict) and nest.keys() == set(range(len(nest)))
    return tuple(nest[n] for n in range(len(nest))) if is_numbered else nest


def _minari(path: Path) -> Iterator[_RawSteps]:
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
        rewards = np.ravel(episode.rewards)
        yield episode.observations, episode.actions, terminal, np.zeros_like(terminal), rewards
