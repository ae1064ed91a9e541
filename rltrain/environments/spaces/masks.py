"""Converts action masks between Gymnasium's forms and rltrain's, which has a bool for each choice.

Gymnasium's forms are those that `action_space.sample(mask=...)` takes.
"""

from __future__ import annotations  # older Gymnasium's spaces take no type arguments

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from rltrain.environments.spaces.leaves import children_of, choices_of
from rltrain.errors import RunError
from rltrain.specs import Array

MASK_KEY = "action_mask"
EITHER = 2  # in the mask of a MultiBinary, where 0 and 1 each force that value


class MaskForm:
    """The masks of one action space. `owner` names their source in messages."""

    def __init__(self, space: Space[Any], owner: str) -> None:
        self._space, self._owner = space, owner
        children = children_of(space) if isinstance(space, Dict | Tuple) else {}
        self._children = {key: MaskForm(child, owner) for key, child in children.items()}
        self._branches: list[int] = [n for each in self._children.values() for n in each._branches]
        if isinstance(space, Discrete | MultiDiscrete | MultiBinary):
            self._branches = choices_of(space)[1].tolist()
        *starts, self.size = accumulate(self._branches, initial=0)
        self._starts, self._ends = np.array(starts, np.intp), {*accumulate(self._branches)}

    def read(self, masks: Sequence[Any]) -> Array:
        """The allowed choices, [B, size] bool, from a mask for each row. None allows all.

        A mask has Gymnasium's form, or holds a value for each choice of each branch in turn.
        """
        values = np.empty((len(masks), self.size))
        try:
            for row, mask in enumerate(masks):
                is_flat = type(mask) is np.ndarray and mask.shape == (self.size,)
                values[row] = mask if is_flat else self._flat(mask)
        except (TypeError, ValueError) as error:
            raise self._fault(f"cannot be read ({error}). Give arrays of 0 and 1") from error
        if not values.min(initial=0) >= 0:
            raise self._fault(
                "has negative values or NaN. Give 1 for each allowed choice and 0 for each "
                "forbidden one: for a mask that is made to be added to logits, `mask == 0`"
            )
        allowed = values > 0
        if not np.logical_or.reduceat(allowed, self._starts, 1).all():
            raise self._fault(
                "forbids every choice of an action. Allow one (1 means allowed), or end the episode"
            )
        return allowed

    def read_batch(self, batch: Any, count: int) -> Array:
        """As `read`, for a batch in a vector's form: arrays of `count` rows in dicts and tuples."""
        if batch is None:
            return np.ones((count, self.size), bool)
        return self.read([self._row_of(batch, row, count) for row in range(count)])

    def for_sampling(self, allowed: Array) -> Any:
        """One row of `read`'s result, in Gymnasium's form."""
        space = self._space
        if isinstance(space, Dict | Tuple):
            ends = list(accumulate(child.size for child in self._children.values()))
            parts = zip(self._children.items(), np.split(allowed, ends[:-1]), strict=True)
            masks = {key: child.for_sampling(part) for (key, child), part in parts}
            return masks if isinstance(space, Dict) else tuple(masks.values())
        if isinstance(space, MultiBinary):
            off, on = allowed.reshape(-1, 2).T
            return np.where(off & on, EITHER, on).astype(np.int8).reshape(space.shape)
        if isinstance(space, Discrete | MultiDiscrete):
            flags, edges = allowed.astype(np.int8), pairwise([*self._starts, len(allowed)])
            return _nested((flags[start:end] for start, end in edges), space.shape or ())
        return None

    def _flat(self, mask: Any) -> Array:
        space = self._space
        if mask is None:
            return np.ones(self.size)
        if isinstance(mask, Mapping):
            if not (isinstance(space, Dict) and mask.keys() <= self._children.keys()):
                raise self._fault(f"has the keys {list(mask)}, but the actions are {space}")
            return np.concatenate([x._flat(mask.get(key)) for key, x in self._children.items()])

        parts = list(_parts(mask))
        sizes = [np.size(part) for part in parts]
        is_plain = not any(part is None or isinstance(part, Mapping) for part in parts)
        # Parts may hold several branches or pieces of one, but none may straddle two.
        ends = {*accumulate(sizes)} - {0}
        if is_plain and sum(sizes) == self.size and (ends <= self._ends or ends >= self._ends):
            return np.concatenate([np.ravel(part) for part in parts])
        if isinstance(space, Tuple) and _is_nested(mask) and len(mask) == len(space):
            return np.concatenate([x._flat(mask[key]) for key, x in self._children.items()])
        if isinstance(space, MultiBinary) and sum(sizes) == len(self._branches):
            return self._of_switches(np.ravel(mask))
        raise self._fault(
            f"has size {' + '.join(map(str, sizes))}, but {space} has {self.size} choices, in "
            f"branches of {self._branches}. Give one value for each choice, or the mask that "
            "`action_space.sample` takes"
        )

    def _of_switches(self, mask: Array) -> Array:
        if mask.dtype == bool or not np.isin(mask, (0, 1, EITHER)).all():
            raise self._fault(
                f"for {self._space} must hold integers, as in Gymnasium: 0 or 1 forces that "
                f"value, and {EITHER} allows both"
            )
        return np.stack([mask != 1, mask != 0], 1).ravel()

    def _row_of(self, batch: Any, row: int, count: int) -> Any:
        if batch is None:
            return None
        if isinstance(batch, Mapping):
            return {key: self._row_of(part, row, count) for key, part in batch.items()}
        if isinstance(batch, tuple):
            return tuple(self._row_of(part, row, count) for part in batch)
        if np.isscalar(batch) or len(batch) != count:
            raise self._fault(f"needs a row for each of the {count} observations")
        return batch[row]

    def _fault(self, cause: str) -> RunError:
        return RunError(f"{self._owner}: the {MASK_KEY} {cause}.")


def _is_nested(mask: Any) -> bool:
    return isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))


def _parts(mask: Any) -> Iterator[Any]:
    if _is_nested(mask):
        for part in mask:
            yield from _parts(part)
    else:
        yield np.asarray(mask) if hasattr(mask, "shape") else mask


def _nested(branches: Iterator[Array], shape: tuple[int, ...]) -> Any:
    return tuple(_nested(branches, shape[1:]) for _ in range(shape[0])) if shape else next(branches)
