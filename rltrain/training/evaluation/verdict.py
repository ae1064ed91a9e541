"""The last lines of a run with `max_steps: auto`: how good the agent is, and what to try next."""

from rltrain.maths.plateau import TOLERANCE, trend_of
from rltrain.maths.significance import Score, beats
from rltrain.training.curriculum import Curriculum
from rltrain.training.evaluation.plateaus import target_of
from rltrain.training.trainers.base import Trainer
from rltrain.training.trainers.curve import LearningCurve, score_of_rating

AT_RANDOM = "nearly at random"


def how_to_train_on(trainer: Trainer) -> str:
    """With a number for `max_steps`, the best model is chosen only if `evaluation` is set."""
    settings = [f"max_steps={2 * trainer.steps}"]
    if not trainer.settings.evaluation:
        settings.append("evaluation={}")
    flags = " ".join(f'--set "behaviors.*.{each}"' for each in settings)
    return f"To train on and keep the best model, run it with --resume {flags}."


def verdict(trainer: Trainer, curriculum: Curriculum, reason: str) -> list[str]:
    """The lines for one behaviour, which stopped for this reason."""
    if not (curve := trainer.score.curve):
        return []
    if not (found := _final_score(trainer, curve)):
        if reason != "plateau":
            return [f"{trainer.name} has played too few episodes for a score."]
        if curve.measure == "elo" and trainer.score.episodes:
            return [
                f"{trainer.name} stopped without a rating, since its rewards do not say who won. "
                "Make the last reward positive for the winner and negative for the loser."
            ]
        return [
            f"{trainer.name} stopped without a score, since too few episodes gave one. If they "
            "never end, set env_settings.max_episode_steps."
        ]
    score, source = found
    line = f"{trainer.name} scores {score.mean:.4g} ({curve.measure}, {source})"
    if curve.first.episodes:
        mean, _, count = curve.first
        line += f", against {mean:.4g} in its first {count} episodes, played {_first_play(trainer)}"
    lines = [f"{line}."]
    if reason == "plateau":
        return lines + _cause_and_advice(trainer, curve, curriculum, score)
    if reason == "minutes" and not curve.is_stalled:
        lines.append("Its time ran out, and it may have more to learn. --resume trains on.")
    began_at_random = curve.first.episodes and _first_play(trainer) == AT_RANDOM
    if began_at_random and not _beats_first_episodes(curve, score):
        lines.append(
            "It shows no clear gain so far. If that stays so, run `rltrain diagnose` on the game."
        )
    return lines


def _first_play(trainer: Trainer) -> str:
    """How the first episodes were played. Recordings can teach much before those have ended."""
    if trainer.actor.earlier_steps:
        return "as it was carried over"
    settings = trainer.settings
    if settings.behavioral_cloning or getattr(settings.hyperparameters, "demonstrations", None):
        return "as it began to learn from the recordings"
    return AT_RANDOM


def _final_score(trainer: Trainer, curve: LearningCurve) -> tuple[Score, str] | None:
    """The score of the model to ship, and where it comes from."""
    record = trainer.score.evaluations
    if curve.measure == "elo":
        return None if trainer.elo is None else (score_of_rating(trainer.elo), "at the end")
    if trainer.score.final_score:
        return trainer.score.final_score, "in its last evaluation"
    if record.best_is_better and record.best is not None:
        best = Score(record.best, record.best_variance, max(1, record.best_episodes))
        return best, "in its best evaluation"
    level = curve.latest_level(trainer.steps)
    return level and (level, f"in its last {level.episodes} training episodes")


def _cause_and_advice(
    trainer: Trainer, curve: LearningCurve, curriculum: Curriculum, score: Score
) -> list[str]:
    trend, target = trend_of(curve.points), target_of(trainer)
    if not curriculum.has_passed_all_lessons(trainer.name):
        return [
            "It stopped because its score no longer rose, with lessons left to pass.",
            "Lower the present lesson's threshold, or put an easier lesson before it.",
        ]
    is_short = target is not None and score.mean + TOLERANCE * trend.rise < target
    if curve.target_step is not None and not is_short:
        return [f"It has reached {target:g}, at which the task is solved."]
    if not (trend.has_begun or _beats_first_episodes(curve, score)):
        if curve.start or trainer.actor.earlier_steps:
            return [f"It stopped because its score has not risen since step {curve.start}."]
        return [
            f"It stopped because it is no better than random play after {trainer.steps} steps.",
            "Run `rltrain diagnose` on the game. If it is sound and rewards are rare, give "
            "recordings with --demo, or start easier with a curriculum.",
        ]
    cause = f"It stopped because its score had not risen since about step {trend.record_step}."
    judgement = f"That is short of its target, {target:g}, so" if is_short else "If that is poor,"
    return [
        cause,
        f"{judgement} try another --seed, more network_settings.hidden_units, or recordings with "
        f"--demo. {how_to_train_on(trainer)}",
    ]


def _beats_first_episodes(curve: LearningCurve, score: Score) -> bool:
    first = curve.first
    return bool(first.episodes) and beats(score, first, tries=1, typical_variance=first.variance)
