"""FlashSAC's training: replay, and measuring the returns by which it scales rewards."""

import numpy as np
import torch

from rltrain.algorithms.flash_sac import FlashSAC
from rltrain.experience.ring import Ring, SavedReplay
from rltrain.maths.returns import linked_sum
from rltrain.specs import Array
from rltrain.training.trainers.off_policy import ReplayTrainer

STEPS_PER_AGENT = 256  # in one measurement: enough for most of a discounted return
FEWEST_ROWS = 2048


class FlashSACTrainer(ReplayTrainer):
    algorithm: FlashSAC
    _measured = 0  # the ring's count at the last measurement

    def _replay_batch(self) -> None:
        ring = self.ring
        window = max(FEWEST_ROWS, STEPS_PER_AGENT * int(np.count_nonzero(ring.pending.time)))
        # Where hindsight replaces all rewards, a return is a single one, which each batch shows.
        is_replaced = self.hindsight and not self.hindsight.rules.is_the_tasks_reward
        if not is_replaced and ring.count - self._measured > min(window // 2, self._measured // 4):
            first = max(ring.oldest, ring.count - window)
            self.algorithm.return_scale.add(self.returns_from(first))
            if self.demonstrations and not self._measured:
                self.algorithm.return_scale.add(self.returns_from(0, self.demonstrations))
            self._measured = ring.count
        super()._replay_batch()

    def load_replay(self, replay: SavedReplay) -> None:
        super().load_replay(replay)
        self._measured = int(replay.get("returns_measured", 0))

    def _replay_state(self) -> dict[str, Array]:
        return super()._replay_state() | {"returns_measured": np.array(self._measured)}

    def returns_from(self, first: int, ring: Ring | None = None) -> Array:  # [N, S]
        """The discounted return from each row since `first`, as far as it is known by now.

        The rows are those of the agent's own ring, unless another is given.
        """
        ring, scored = ring or self.ring, []
        for numbers in ring.spans(first, ring.count):
            rows = ring.gather(numbers[None])
            reward, discount = self.auxiliary.rewards(rows, ring.gather(rows.next))
            acted, goes_on = ~rows.final[..., None], rows.next[..., None] >= 0
            scored.append((reward * acted, discount * acted * goes_on, rows.next - first))
        reward, discount, successor = (np.concatenate(x, 1)[0] for x in zip(*scored, strict=True))
        columns = reward, discount, successor.clip(0, len(successor) - 1)
        return linked_sum(*map(torch.from_numpy, columns)).numpy()
