from collections import defaultdict

import numpy as np

from rltrain.config.settings import EnvSettings, RunSettings
from rltrain.environments.manager import open_environment
from rltrain.specs import Actions


def opened(env, *, seed=1, num_envs=1, max_episode_steps=None, **env_kwargs):
    chosen = EnvSettings(
        env=env,
        env_kwargs=env_kwargs,
        num_envs=num_envs,
        seed=seed,
        max_episode_steps=max_episode_steps,
    )
    return open_environment(RunSettings(env_settings=chosen))


def play(environment, player, polls):
    """Yield every batch of steps while `player` answers their decisions."""
    environment.reset()
    for _ in range(polls):
        batches = environment.poll().steps
        yield from batches
        environment.send([player(steps.decisions) for steps in batches])


def statistics(environment, player, polls):
    """The mean of each statistic while `player` plays."""
    values = defaultdict(list)
    environment.reset()
    for _ in range(polls):
        news = environment.poll()
        for each in news.statistics:
            values[each.tag].append(each.value)
        environment.send([player(steps.decisions) for steps in news.steps])
    return {tag: np.mean(each) for tag, each in values.items()}


def choosing(choose, count, continuous=False):
    """A player of one branch, or of a continuous action that is cut into `count` parts."""

    def player(decisions):
        choices = np.array(choose(decisions), np.int64)[:, None]
        if continuous:
            return Actions((2 * choices + 1) / count - 1, choices[:, :0])
        return Actions(np.zeros((len(choices), 0)), choices)

    return player


def episodes(batches):
    """(return with group rewards, length, interrupted) of each episode that finished."""
    finished, rewards = [], defaultdict(list)
    for _, _, endings, decisions in batches:
        for batch in endings, decisions:
            assert len(set(batch.agent.tolist())) == len(batch.agent)
        for agent, last, cut in zip(
            endings.agent, endings.reward + endings.group_reward, endings.interrupted, strict=True
        ):
            if earlier := rewards.pop(agent, None):
                finished.append((float(sum(earlier) + last), len(earlier), bool(cut)))
        earned = decisions.reward + decisions.group_reward
        for agent, reward in zip(decisions.agent, earned, strict=True):
            rewards[agent].append(reward)
    return finished
