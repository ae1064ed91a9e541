import signal
import time

from rltrain.processes.interrupts import stop_requests


def test_ctrl_c_is_acknowledged_before_the_loop_reads_it(caplog):
    caplog.set_level("INFO", "rltrain")
    with stop_requests() as stop:
        signal.raise_signal(signal.SIGINT)
    deadline = time.monotonic() + 10
    while not caplog.messages and time.monotonic() < deadline:
        time.sleep(0.01)
    assert stop.is_set()
    assert caplog.messages[0].startswith("Stopping")
