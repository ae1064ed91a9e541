"""Whether random play found rewards rare, and how strong a novelty bonus `init` then writes."""

import numpy as np

from rltrain.environments.survey import Survey, never_varies

# A reward that random play finds more often than once in so many steps needs no bonus, which
# would only distract from it.
RARE_STEPS = 2500
USUAL_SHARE = 0.8  # of the episodes, which must earn the same however long they are
UNEXPLAINED_SHARE = 0.01  # of the rewards' spread that a cost of actions may leave
FEWEST_STEPS = 100  # for each continuous action, to tell such a cost from chance
PRIZE_SHARE = 0.01


def has_rare_rewards(found: Survey) -> bool:
    """Whether random play learned next to nothing about what is good to do."""
    if len(found.returns) <= 1:
        return never_varies(found.rewards, found.lengths) or _pays_only_for_effort(found)
    returns, lengths = np.array(found.returns), np.array(found.lengths)
    usual = np.isclose(returns, np.median(returns))
    is_flat = never_varies(returns[usual].tolist(), lengths[usual].tolist())
    is_rare = RARE_STEPS * np.count_nonzero(~usual) <= lengths.sum() and usual.mean() >= USUAL_SHARE
    return bool(is_flat and is_rare) or _pays_only_for_effort(found)


def novelty_settings(found: Survey) -> dict[str, float]:
    """A bonus that outweighs what a step costs, and is small beside the prize."""
    sizes = np.abs(found.rewards or [0])
    if _pays_only_for_effort(found):  # which has to be spent long before it leads anywhere
        return {"strength": _rounded(sizes.max()), "gamma": 0.99}
    usual = np.median(sizes)
    prize = min(sizes.max(), 1) if sizes.max() > usual / PRIZE_SHARE else 1  # Unity's custom is 1
    return {"strength": _rounded(max(usual, PRIZE_SHARE * prize))}


def _rounded(number: float) -> float:
    return float(f"{number:.1g}")


def _pays_only_for_effort(found: Survey) -> bool:
    """Whether the size of the continuous actions explains the rewards, as a cost.

    Such a task teaches an agent to stand still, unless something leads it to the prize.
    """
    seen, size = found.steps.sightings(), found.spec.actions.continuous_size
    if seen is None or not size:
        return False
    later = np.flatnonzero((seen.previous >= 0) & ~seen.terminal)
    effort, reward = np.abs(seen.continuous[seen.previous[later]]), seen.reward[later]
    if len(later) < FEWEST_STEPS * size or reward.max() > 0:
        return False
    terms = np.column_stack([effort, effort**2, np.ones(len(later))])
    unexplained = reward - terms @ np.linalg.lstsq(terms, reward, rcond=None)[0]
    return bool(unexplained.std() < UNEXPLAINED_SHARE * reward.std())
