"""Whether `init` has a goal task before it, on which hindsight works."""

import logging

from rltrain.config.environment_kinds import kind_of
from rltrain.config.settings import EnvSettings
from rltrain.environments.gym.goals import GYM_ACHIEVED, GYM_GOAL, GymGoalRules
from rltrain.environments.step_log import feature_slices
from rltrain.environments.survey import Survey
from rltrain.errors import UsageError
from rltrain.experience.hindsight import check_rewards

logger = logging.getLogger(__name__)


def suits_hindsight(found: Survey, settings: EnvSettings) -> bool:
    """Whether the task observes a goal, and its `compute_reward` gives what random play earned."""
    has_goals = {GYM_GOAL, GYM_ACHIEVED} <= {sensor.name for sensor in found.spec.observations}
    if not (has_goals and kind_of(settings.env).has_goal_tasks):
        return False
    seen, slices = found.steps.sightings(), feature_slices(found.spec)
    assert seen
    moved = seen.previous >= 0
    try:
        rules = GymGoalRules(found.spec, settings)
        reached = seen.features[moved, slices[rules.achieved]]
        wanted = seen.features[seen.previous[moved], slices[rules.goal]]
        check_rewards(rules, reached, wanted, seen.reward[moved])
    except UsageError as refusal:
        logger.info("The task has goals, but gets no hindsight. %s", refusal)
        return False
    return True
