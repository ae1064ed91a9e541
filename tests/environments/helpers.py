from collections import defaultdict

from rltrain.config.settings import EnvSettings, RunSettings
from rltrain.environments.manager import open_environment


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


def episodes(batches):
    """(return, length, interrupted) of each finished episode, by the rules of `Steps`."""
    finished, rewards = [], defaultdict(list)
    for _, _, endings, decisions in batches:
        for batch in endings, decisions:
            assert len(set(batch.agent.tolist())) == len(batch.agent)
        for agent, last, cut in zip(
            endings.agent, endings.reward, endings.interrupted, strict=True
        ):
            if earlier := rewards.pop(agent, None):
                finished.append((float(sum(earlier) + last), len(earlier), bool(cut)))
        for agent, reward in zip(decisions.agent, decisions.reward, strict=True):
            rewards[agent].append(reward)
    return finished
