import os

from rltrain.diagnosis.game_errors import BuildLogs

MONO = """IndexOutOfRangeException: Index was outside the bounds of the array.
  at Unity.MLAgents.Actuators.ActionSegment`1[T].get_Item (System.Int32 index) [0x00010] in <a>:0
  at Archer.OnActionReceived (Unity.MLAgents.Actuators.ActionBuffers actions) [0x00001] in <b>:0

"""
DEVELOPMENT = "Game.QuiverException: Empty\r\nQuiver.Draw () (at Assets/Quiver.cs:12)\r\n\r\n"
HARMLESS = """Fallback handler could not load library libexception.so
Loaded the class ExceptionReporter
Grpc.Core.RpcException: Status(StatusCode=Unavailable)
"""


def symptoms(logs):
    return [each.symptom for each in logs.problems()]


def test_exceptions_are_counted_over_all_builds_with_the_games_own_method(tmp_path):
    (tmp_path / "worker-1").mkdir()
    (tmp_path / "Player-0.log").write_bytes(b"\xff\n" + (MONO + DEVELOPMENT + HARMLESS).encode())
    (tmp_path / "worker-1" / "Player-0.log").write_text(MONO)
    assert symptoms(BuildLogs(tmp_path)) == [
        "the build threw 'IndexOutOfRangeException: Index was outside the bounds of the array.' "
        "in Archer.OnActionReceived, 2 times, "
        "and 'Game.QuiverException: Empty' in Quiver.Draw, once"
    ]


def test_only_what_is_new_is_read(tmp_path):
    log, stale = tmp_path / "Player-0.log", tmp_path / "Player-1.log"
    log.write_text(HARMLESS)
    stale.write_text(MONO)
    os.utime(stale, (100, 100))
    logs = BuildLogs(tmp_path, since=200)
    assert symptoms(logs) == []
    log.write_text(HARMLESS + MONO)
    assert len(symptoms(logs)) == 1
    log.write_text(DEVELOPMENT)  # as a build that was restarted does
    assert len(symptoms(logs)) == 1
    assert symptoms(logs) == []
