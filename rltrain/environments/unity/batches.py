"""Merges the records of several players into one batch per team, and splits the actions again."""

from collections.abc import Sequence

from rltrain.environments.unity.decoder import Decoder
from rltrain.environments.unity.messages import Message
from rltrain.environments.unity.player import Player
from rltrain.specs import Actions, Steps


class TeamBatch:
    """The records of one behaviour and team."""

    def __init__(self, decoder: Decoder):
        self._decoder = decoder
        self._endings: list[Message] = []
        self._ending_copies: list[int] = []
        self._decisions: list[Message] = []
        self._decision_copies: list[int] = []
        self._rows_of_players: list[tuple[Player, str, slice]] = []

    def add(self, player: Player, brain_name: str, records: Sequence[Message]) -> bool:
        """Take one player's records, and say whether any of them wants an action."""
        decisions: list[Message] = []
        endings: dict[int, Message] = {}
        for record in records:
            if record.done:
                endings.setdefault(record.id, record)  # a second one ends no episode that we saw
            else:
                decisions.append(record)
        if len({record.id for record in decisions}) < len(decisions):
            raise player.malformed(f"two decisions at once for one agent of {brain_name!r}")
        if decisions:
            start = len(self._decisions)
            self._rows_of_players.append((player, brain_name, slice(start, start + len(decisions))))
        self._decisions += decisions
        self._decision_copies += [player.copy] * len(decisions)
        self._endings += endings.values()
        self._ending_copies += [player.copy] * len(endings)
        return bool(decisions)

    def steps(self) -> Steps:
        copies = self._ending_copies + self._decision_copies
        return self._decoder.steps(self._endings, self._decisions, copies)

    def split_actions(self, actions: Actions) -> None:
        """Add to each player's reply the actions for its own agents."""
        for player, brain_name, rows in self._rows_of_players:
            player.add_actions(brain_name, actions.continuous[rows], actions.discrete[rows])
