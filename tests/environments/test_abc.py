import numpy as np
import pytest
from pytest import approx

from rltrain.specs import Actions
from tests.environments.helpers import choosing, episodes, opened, play


def shown(batch):
    return batch.observations[0].argmax(1)


def scripted(letters, **keywords):
    """What each step shows and pays, and whether it ends the episode."""
    script = iter([*letters, 0])
    player = choosing(lambda _: [next(script)], 2)
    steps = list(play(opened("builtin:abc", **keywords), player, len(letters) + 1))[1:]
    ended = [len(each.endings.agent) == 1 for each in steps]
    news = [each.endings if end else each.decisions for each, end in zip(steps, ended, strict=True)]
    return [(shown(x).item(), x.reward.item(), end) for x, end in zip(news, ended, strict=True)]


def test_the_episodic_form_ends_at_the_last_letter_or_the_first_mistake():
    win, slip = [(1, 0, False), (2, 0, False), (3, 1, True)], [(1, 0, False), (3, 0, True)]
    assert scripted([0, 1, 2, 0, 2], size=3) == win + slip


def test_the_continuing_form_stays_put_at_a_mistake_and_goes_round():
    expected = [(0, 0, False), (1, 0, False), (1, 0, False), (0, 1, False), (1, 0, False)]
    assert scripted([1, 0, 0, 1, 0], episodic=False) == expected


def test_the_shift_lasts_an_episode_and_alternates_in_the_deterministic_form():
    steps = scripted([0, 1] * 3, partially_observable=True, deterministic=True)
    assert [index for index, *_ in steps] == [2, 3, 1, 2, 2, 3]


def mean_return(player, **keywords):
    environment = opened("builtin:abc", num_envs=20, **keywords)
    return np.mean([total for total, *_ in episodes(play(environment, player, 200))])


def test_a_player_without_memory_wins_half_of_the_partly_observable_episodes():
    player = choosing(lambda decisions: shown(decisions) > 0, 2)
    assert mean_return(player) == 1
    assert mean_return(player, partially_observable=True) == approx(0.5, abs=0.04)


@pytest.mark.parametrize(("deterministic", "best"), [(False, 0.881**2), (True, 1)])
def test_continuous_actions_are_clipped_logits(deterministic, best):
    def player(decisions):
        logits = 10 * decisions.observations[0][:, :2] - 5
        return Actions(logits, np.zeros((len(logits), 0), np.int64))

    found = mean_return(player, continuous=True, deterministic=deterministic)
    assert found == approx(best, abs=0.04)
