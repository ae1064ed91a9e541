"""Copies of a PettingZoo environment, stepped in lockstep in this process."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rltrain.config.named_code import FAILURES, failure
from rltrain.config.parameters import Sampler
from rltrain.config.settings import AgentSettings, EnvSettings
from rltrain.environments.camera import Camera
from rltrain.environments.interface import News
from rltrain.environments.lockstep import AgentReport, Kind, Lockstep, Row
from rltrain.environments.parameter_draws import ParameterDraws
from rltrain.environments.pettingzoo import factory
from rltrain.environments.pettingzoo.games import (
    BrokenRule,
    Game,
    ParallelGame,
    Turn,
    TurnBasedGame,
)
from rltrain.environments.pettingzoo.roles import assign_roles
from rltrain.environments.spaces.conversion import DEFAULT_SETTINGS, Spaces
from rltrain.environments.spaces.infos import InfoReader
from rltrain.environments.spaces.mask_sources import MaskSource
from rltrain.environments.spaces.step_results import UnreadableResult
from rltrain.environments.spaces.task_facts import facts_of
from rltrain.environments.spaces.wrappers import Wrappers
from rltrain.environments.user_code import close_all
from rltrain.errors import RunError, UsageError
from rltrain.seeds import derive_seed, seed_global_generators
from rltrain.specs import Actions, Array, Statistic, identify


class PettingZooEnvironment(Lockstep):
    """Plays one game in each copy, and groups its agents into behaviours, teams and groups.

    `copies` are the numbers that these copies have in the whole run. Each is what `make` gives,
    and by default the environment of the module or registry id `name`.
    """

    def __init__(
        self,
        name: str,
        keywords: Mapping[str, Any],
        *,
        copies: Sequence[int],
        seed: int,
        max_episode_steps: int | None = None,
        agents: Mapping[str, AgentSettings] | None = None,
        settings: EnvSettings = DEFAULT_SETTINGS,
        make: Callable[[], Any] | None = None,
    ) -> None:
        self._name = f"{'python' if make else 'pettingzoo'}:{name}"
        self._settings, self._wrappers = settings, Wrappers(settings.wrappers)
        self._info_reader = InfoReader()
        self._statistics: list[Statistic] = []  # of the step under way
        make = make or partial(factory.make, factory.find(name, self._name), keywords, self._name)
        self._envs: list[Any] = []
        try:
            for _ in copies:
                self._envs.append(make())
                self._envs[-1] = self._wrappers.around(self._envs[-1])
            self._read_agents(self._envs[0], agents or {})
        except BaseException:
            self.close()
            raise
        self._first_seed = derive_seed(seed, copies[0])
        kind = ParallelGame if factory.is_parallel(self._envs[0]) else TurnBasedGame
        self._games: dict[int, Game] = {
            copy: kind(env, derive_seed(seed, copy), ParameterDraws(seed, copy), max_episode_steps)
            for copy, env in zip(copies, self._envs, strict=True)
        }

    def reset(self) -> None:
        if not self._news.steps:
            seed_global_generators(self._first_seed)
        abandoned = list(self._games) if self._news.steps else []
        self._news = News(self._batch(self._advance(lambda _, game: game.start())), abandoned)

    def send(self, actions: Sequence[Actions]) -> None:
        moves: dict[int, dict[Hashable, Any]] = defaultdict(dict)
        for steps, rows, batch in zip(self._news.steps, self._asking, actions, strict=True):
            members = self._spaces[steps.behavior].actions(batch)
            for (copy, report), move in zip(rows, members, strict=True):
                moves[copy][self._agents[report.agent]] = move
        self._statistics = []
        played = self._batch(self._advance(lambda copy, game: game.step(moves[copy])))
        self._news = News(played, (), self._statistics)

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        for game in self._games.values():
            game.parameters.update(parameters)

    def film(self) -> Camera:
        return next(iter(self._games.values())).film(self._name)

    def render_metadata(self) -> Mapping[str, Any]:
        return getattr(self._envs[0], "metadata", {})

    def close(self) -> None:
        close_all(self._envs, self._name)

    def _read_agents(self, env: Any, settings: Mapping[str, AgentSettings]) -> None:
        agents = getattr(env, "possible_agents", ())
        if not len(agents):
            raise UsageError(f"{self._name} lists no `possible_agents`. Set them in `__init__`.")
        try:
            spaces = {
                str(each): (env.observation_space(each), env.action_space(each)) for each in agents
            }
        except FAILURES as error:
            raise failure(self._name, "to give its spaces", error) from error
        roles = assign_roles(spaces, settings, takes_turns=factory.takes_turns(env))
        self._agents, self._roles = list(agents), dict(zip(agents, roles, strict=True))

        ids_by_behavior: dict[str, dict[str, int]] = defaultdict(dict)
        for name, role in zip(spaces, roles, strict=True):
            ids_by_behavior[role.behavior][name] = role.id
        self._spaces, self._mask_sources, self.specs = {}, {}, {}
        for behavior, ids in ids_by_behavior.items():
            (sees, acts), owner = spaces[next(iter(ids))], f"{self._name} ({behavior})"
            facts = facts_of(env, self._settings) | {"agents": ids}
            self._spaces[behavior] = Spaces(sees, acts, owner, self._settings, facts)
            self._mask_sources[behavior] = MaskSource(env, acts, owner, self._settings.action_masks)
            self.specs[behavior] = self._spaces[behavior].spec

    def _advance(self, move: Callable[[int, Game], list[Turn]]) -> Iterator[Row]:
        for copy, game in self._games.items():
            try:
                turns = move(copy, game)
            except (BrokenRule, UnreadableResult) as error:
                raise RunError(f"{self._name}: {error}") from error
            except FAILURES as error:
                raise self._wrappers.failure(self._name, f"in copy {copy}", error) from error
            for agent, seen, reward, ended, cut_off, info in turns:
                number, behavior, team, group = self._roles[agent]
                kind: Kind = "ended" if ended else "interrupted" if cut_off else "decision"
                if kind != "decision":
                    self._statistics += self._info_reader.statistics(
                        info or {}, behavior, int(identify(copy, number))
                    )
                mask = info, game  # where `_masks` looks for it
                yield copy, AgentReport(behavior, number, seen, reward, kind, mask, team, group)

    def _observations(self, behavior: str, reports: Sequence[AgentReport]) -> tuple[Array, ...]:
        return self._spaces[behavior].observations([each.observations for each in reports])

    def _masks(self, behavior: str, reports: Sequence[AgentReport]) -> Array:
        """A report's `mask` holds the info and the game, which may each have the mask."""
        seen = [each.observations for each in reports]
        infos, games = zip(*(each.mask for each in reports), strict=True)
        masks = self._mask_sources[behavior].read(
            seen, infos, lambda row: games[row].call_mask_method(self._agents[reports[row].agent])
        )
        size = self.specs[behavior].actions.mask_size
        return np.ones((len(reports), size), bool) if masks is None else masks
