import pytest

from rltrain.config.parameters import CompletionCriteria, ConstantSampler, Lesson, ParameterSettings
from rltrain.errors import UsageError
from rltrain.training.curriculum import Curriculum


def course(*thresholds, behavior="A", **criteria):
    """Lessons with the values 0, 1, ..., each but the last with one of the thresholds."""
    ends = [CompletionCriteria(behavior=behavior, threshold=x, **criteria) for x in thresholds]
    lessons = (
        Lesson(name=str(number), value=ConstantSampler(value=number), completion_criteria=end)
        for number, end in enumerate([*ends, None])
    )
    return ParameterSettings(curriculum=tuple(lessons))


def lessons_after(returns, parameter):
    curriculum, reached = Curriculum({"x": parameter}, {}), []
    for each in returns:
        curriculum.advance("A", 0, {"reward": [] if each is None else [each]})
        reached.append(curriculum.lessons["x"])
    return reached


def test_the_mean_of_a_full_window_of_this_lesson_must_exceed_the_threshold():
    parameter = course(2, 2, min_lesson_length=2, signal_smoothing=False)
    assert lessons_after([4, 0, 3, 2, 9, 9, 9, 9], parameter) == [0, 0, 0, 1, 1, 2, 2, 2]


def test_smoothing_moves_with_episodes_and_not_with_steps():
    # The measure goes 0, 0.75, 0.9375.
    assert lessons_after([0, 1, None, None, 1], course(0.9)) == [0, 0, 0, 0, 1]


def test_smoothing_does_not_carry_a_negative_threshold():
    assert lessons_after([None, -100, -100, -60], course(-80)) == [0, 0, 0, 1]


def test_progress_must_exceed_its_threshold_after_enough_episodes():
    curriculum = Curriculum({"x": course(0.5, measure="progress", min_lesson_length=1)}, {})
    assert not curriculum.advance("A", 0.6, {"reward": []})
    assert not curriculum.advance("A", 0.5, {"reward": [0]})
    assert list(curriculum.advance("A", 0.6, {"reward": []})) == ["x"]


def test_a_parameter_watches_its_own_behavior_and_any_change_empties_all_windows():
    parameters = {"x": course(0, min_lesson_length=2), "y": course(0, behavior="B")}
    curriculum = Curriculum(parameters, {})
    met = [list(curriculum.advance(behavior, 0, {"reward": [1]})) for behavior in "CABAA"]
    assert met == [[], [], ["y"], [], ["x"]]


def test_a_resumed_lesson_is_held_to_the_curriculum_as_it_is_now():
    curriculum = Curriculum({"x": course(1), "y": course(1)}, {"x": 5, "gone": 1})
    assert curriculum.lessons == {"x": 1, "y": 0}
    assert curriculum.samplers(["x"]) == {"x": ConstantSampler(value=1)}


def play_without(curriculum, progresses):
    curriculum.warn_of_absent(["A"])
    for progress in progresses:
        curriculum.advance("A", progress, {"reward": [0]})


def test_a_lesson_waits_a_while_for_its_behavior_and_is_then_refused():
    curriculum = Curriculum({"x": course(1, behavior="Boss")}, {})
    play_without(curriculum, [0.5, 0.59])
    with pytest.raises(UsageError, match="'Boss', which has not appeared"):
        play_without(curriculum, [0.61])


@pytest.mark.parametrize(("lessons", "late"), [({}, ["Boss"]), ({"x": 1}, [])])
def test_an_announced_behavior_or_a_passed_lesson_is_no_cause_to_refuse(lessons, late, caplog):
    play_without(Curriculum({"x": course(1, behavior="Boss")}, lessons, late), [0, 0.5, 1])
    assert ("waits for the behavior 'Boss'" in caplog.text) == bool(late)


def test_only_lessons_that_are_left_wait_for_the_rating():
    parameters = {"x": course(1300, measure="elo"), "y": course(1, behavior="B")}
    assert [Curriculum(parameters, {}).waits_for(name, "elo") for name in "AB"] == [True, False]
    assert not Curriculum(parameters, {"x": 1}).waits_for("A", "elo")
