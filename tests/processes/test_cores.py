import psutil
import pytest

from rltrain.processes.resources import usable_cores


@pytest.mark.parametrize(("allowed", "physical", "logical"), [(3, 3, 3), (12, 8, 12), (16, 8, 16)])
def test_only_the_cores_that_the_process_may_use_count(allowed, physical, logical, monkeypatch):
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 16 if logical else 8)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(allowed), raising=False)
    monkeypatch.setattr("rltrain.processes.resources.core_quota", lambda: None)
    assert (usable_cores(), usable_cores(logical=True)) == (physical, logical)
