"""The version of every format that rltrain stores, and the upgrades between versions.

What a release wrote must open in every later release. To change a format, append a function to its
`upgrades` that turns the content of the previous version into the new one. That raises its version.
`tests/stored/` holds files of each released version.
"""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rltrain.errors import UsageError

Content = dict[str, Any]


class NewerFormat(UsageError):
    """Raised for a file that is not damaged, but was written by a later release."""


class Format(NamedTuple):
    """One stored format, given by the functions that upgrade each version to the next."""

    upgrades: tuple[Callable[[Content], Content], ...] = ()  # the first takes version 1 to 2

    @property
    def version(self) -> int:
        return 1 + len(self.upgrades)

    def stamped(self, content: Mapping[str, Any]) -> Content:
        """The content with today's version number, ready to be written."""
        return {"format_version": self.version, **content}

    def upgraded(self, content: Mapping[str, Any], path: Path) -> Content:
        """Content that was read from `path`, in today's version.

        Raises KeyError, TypeError or ValueError if it has no valid version number.
        """
        version, result = content["format_version"], dict(content)
        if type(version) is not int or version < 1:
            raise ValueError("its format version is not a whole number above 0")
        if version > self.version:
            raise NewerFormat(f"{path} was written by a newer rltrain. Upgrade to read it.")
        for upgrade in self.upgrades[version - 1 :]:
            result = upgrade(result)
        return result | {"format_version": self.version}


def keys_added(content: Content) -> Content:
    """The upgrade to a version that only adds keys, all of which a reader can do without.

    It raises the version, so that an earlier release names the cause instead of an unknown key.
    """
    return content


def _buffers_added(checkpoint: Content) -> Content:
    """Give normalisers and DQN's atoms the buffers of version 2, as zeros, which change nothing."""
    atoms = checkpoint["settings"].get("hyperparameters", {}).get("atoms", 1)

    def completed(state: Mapping[str, Any]) -> Content:
        result = dict(state)
        for key, tensor in state.items():
            if found := re.fullmatch(r"(.*preprocess\.stages\.\d+\.)variance", key):
                result[found[1] + "missed"] = tensor.new_zeros(len(tensor)).long()
                result[found[1] + "remainders"] = tensor.new_zeros(2, len(tensor))
            found = re.fullmatch(r"(|policy\.|target\.network\.)advantage\.layers\.0\.bias", key)
            if found and atoms > 1:
                result[found[1] + "atom_shifts"] = tensor.new_zeros(atoms)
        return result

    progress = dict(checkpoint["progress"])
    if self_play := progress.get("self_play"):
        pool = [(completed(weights), rating) for weights, rating in self_play["pool"]]
        progress["self_play"] = self_play | {"pool": pool}
    return checkpoint | {"state": completed(checkpoint["state"]), "progress": progress}


CHECKPOINT = Format((_buffers_added,))  # a behaviour's .pt
MANIFEST = Format((keys_added,))  # run_logs/manifest.json
REPLAY = Format()  # .replay.npz
MODEL_LABEL = Format((keys_added,))  # the metadata of an .onnx
SPACE_MAP = Format((keys_added,))  # in a spec: how Gymnasium's spaces map to a model's tensors
SUMMARY = Format()  # run_logs/summary.json and timers.json
LAUNCH = Format()  # run_logs/launch.json
SWEEP_STATE = Format()  # sweep.json and results.json

# Settings are stored in checkpoints, run folders and sweeps, and in users' own configs. So renaming
# one takes an entry here: the name of its settings class, then its former key and its present one.
RENAMED_SETTINGS: dict[str, dict[str, str]] = {}
