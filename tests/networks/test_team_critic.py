import pytest
import torch
from torch.testing import assert_close

from tests.support import ENTITIES, GOAL, IMAGE, VECTOR, algorithm_for, shake, spec_of

LSTM = {"memory": {"memory_size": 6, "sequence_length": 2}}
CASES = {
    "vector": ([VECTOR], {}),
    "memory": ([VECTOR], LSTM),
    "every sensor": ([GOAL, IMAGE, ENTITIES], {}),
}


class Team:
    """Two steps of three teams, with three members in four places."""

    def __init__(self, sensors, network):
        poca = algorithm_for(spec_of(*sensors), trainer_type="poca", network_settings=network)
        shake(poca)
        self.critic, generator = poca.critic, torch.Generator().manual_seed(0)
        self.critic.largest_team.fill_(4)
        shapes = [*(sensor.shape for sensor in sensors), (7,)]
        *self.inputs, self.actions = (torch.rand(2, 3, 4, *x, generator=generator) for x in shapes)
        self.present = torch.tensor([True, True, True, False]).repeat(2, 3, 1)
        self.memory = torch.rand(3, poca.critic_memory_size, generator=generator)

    def judged(self, places=(0, 1, 2, 3)):
        """The value, the baseline and the memory."""
        *inputs, actions, present = (
            each[:, :, list(places)] for each in (*self.inputs, self.actions, self.present)
        )
        return self.critic(inputs, actions, present, self.memory)


@pytest.fixture(params=CASES)
def team(request):
    return Team(*CASES[request.param])


def differ(one, other):
    return ((one - other).abs() > 1e-6).all()


@pytest.mark.parametrize("places", [(0, 2, 1, 3), (0, 3, 2, 1), (0, 1, 2), (0, 1, 2, 3, 3, 3)])
def test_the_order_of_groupmates_and_the_padding_change_nothing(team, places):
    assert_close(team.judged(places), team.judged())


def test_the_value_is_the_same_for_every_member_and_the_baseline_is_not(team):
    (value, baseline, _), (mates_value, mates_baseline, _) = (
        team.judged(),
        team.judged((1, 0, 2, 3)),
    )
    assert_close(value, mates_value)
    assert differ(baseline, mates_baseline)


def test_only_the_baseline_sees_actions_and_only_those_of_groupmates(team):
    before = team.judged()
    team.actions[:, :, 0] += 1
    assert_close(team.judged(), before, rtol=0, atol=0)
    team.actions[:, :, 2] += 1
    value, baseline, _ = team.judged()
    assert_close(value, before[0], rtol=0, atol=0)
    assert differ(baseline, before[1])


def test_both_see_what_a_groupmate_observes(team):
    before = team.judged()
    team.inputs[0][:, :, 2] += 1
    assert all(map(differ, team.judged()[:2], before[:2]))


def test_the_head_is_told_how_full_the_team_is(team):
    with torch.no_grad():
        team.critic.head.weight.zero_()[0, -1] = 1
        team.critic.head.bias.zero_()
    for places, fullness in [((0,), -0.5), ((0, 1, 3), 0.0), ((0, 1, 2), 0.5)]:
        assert {x for each in team.judged(places)[:2] for x in each.flatten().tolist()} == {
            fullness
        }


def test_the_value_and_the_baseline_remember_apart():
    team = Team(*CASES["memory"])
    before = team.judged()
    team.memory[1, 6:] += 1  # the second team's, for the baseline
    value, baseline, _ = team.judged()
    assert_close((value, baseline[:, ::2]), (before[0], before[1][:, ::2]))
    assert differ(baseline[:, 1], before[1][:, 1])
