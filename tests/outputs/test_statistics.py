import logging

from rltrain.outputs.console import Console
from rltrain.outputs.statistics import Statistics


def test_each_kind_of_statistic_is_gathered_in_its_own_way():
    statistics = Statistics()
    for kind in ("mean", "sum", "latest", "histogram"):
        statistics.add(kind, [1, 8], kind)
        statistics.add(kind, [6], kind)
    assert statistics.scalars() == {"mean": 5, "sum": 15, "latest": 6, "histogram": 5}
    assert statistics.histograms == {"histogram": [1, 8, 6]}
    statistics.clear()
    assert not (statistics.scalars() or statistics.histograms)


def test_a_summary_without_episodes_says_so(caplog):
    caplog.set_level(logging.INFO, "rltrain")
    Console().summarize("100%s", 7, Statistics(), False)
    [line] = caplog.messages
    assert line.startswith("100%s. Step: 7. Time Elapsed: ")
    assert line.endswith(" s. No episode was completed since last summary. Not Training.")


def test_the_bar_shows_no_speed_before_it_has_one():
    console = Console()
    console.show("A", 10, 100, None)
    assert console._bars.tasks[0].fields == {"reward": "-", "speed": "-"}
