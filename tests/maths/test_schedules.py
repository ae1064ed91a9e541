import pytest

from rltrain.maths.schedules import BETA_FLOOR, EPSILON_FLOOR, LEARNING_RATE_FLOOR, Annealing


@pytest.mark.parametrize(
    ("start", "schedule", "floor", "expected"),
    [
        (0.3, "linear", EPSILON_FLOOR, [0.3, 0.25, 0.1, 0.1]),
        (4e-3, "linear", LEARNING_RATE_FLOOR, [4e-3, 3e-3, 1e-10, 1e-10]),
        (5e-5, "linear", BETA_FLOOR, [5e-5, 4e-5, 1e-5, 1e-5]),
        (0.0, "linear", BETA_FLOOR, [0, 0, 0, 0]),
        (0.05, "linear", EPSILON_FLOOR, [0.05] * 4),
        (0.3, "constant", EPSILON_FLOOR, [0.3] * 4),
        (0.3, ((0, 5.0), (25, 0.01), (101, 7.0)), EPSILON_FLOOR, [5, 0.01, 0.01, 7]),
    ],
)
def test_values_at_the_start_a_quarter_the_end_and_beyond(start, schedule, floor, expected):
    values = [Annealing(end=100).value(start, schedule, step, floor) for step in (0, 25, 100, 150)]
    assert values == pytest.approx(expected, rel=1e-6)


def test_a_linear_schedule_holds_until_annealing_starts():
    assert Annealing().value(0.3, "linear", 10**9, EPSILON_FLOOR) == pytest.approx(0.3)
    late = Annealing(start=100, end=140)
    values = [late.value(0.3, "linear", step, EPSILON_FLOOR) for step in (0, 100, 110, 140, 200)]
    assert values == pytest.approx([0.3, 0.3, 0.25, 0.1, 0.1])
