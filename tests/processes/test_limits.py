"""A container's limits, read from imitations of the kernel's files."""

from types import SimpleNamespace

import psutil
import pytest

from rltrain.errors import UsageError
from rltrain.processes import cgroups
from rltrain.processes.resources import check_room, memory_limit, usable_cores

UNLIMITED = "9223372036854771712"
V2 = "30 20 0:26 / {top} rw shared:4 - cgroup2 cgroup2 rw"
V1 = (
    "31 20 0:27 {root} {top}/memory rw - cgroup cgroup rw,memory\n"
    "32 20 0:28 {root} {top}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "33 20 0:29 {root} {top}/cpu rw - cgroup cgroup rw,cpu,cpuacct"
)
V1_GROUPS = "4:memory:/job/step\n3:cpuset:/other\n2:cpu,cpuacct:/job/step\n0::/"
SYSTEMS = {  # /proc/self/cgroup, /proc/self/mountinfo, and the groups' files
    "v2 container": ("0::/", V2, {"memory.max": "2000000", "cpu.max": "150000 100000"}),
    "v2 nested": (
        "0::/job/step",
        V2,
        {
            "job/memory.max": "2000000",
            "job/cpu.max": "max 100000",
            "job/step/memory.max": "max",
            "job/step/cpu.max": "100000 50000",
            "neighbor/memory.max": "1000",
        },
    ),
    "v1 container": (
        V1_GROUPS,
        V1.replace("{root}", "/job/step"),
        {
            "memory/memory.limit_in_bytes": "2000000",
            "cpu/cpu.cfs_quota_us": "200000",
            "cpu/cpu.cfs_period_us": "100000",
        },
    ),
    "v1 nested": (
        V1_GROUPS,
        V1.replace("{root}", "/"),
        {
            "memory/memory.limit_in_bytes": UNLIMITED,
            "memory/job/memory.limit_in_bytes": "2000000",
            "memory/job/step/memory.limit_in_bytes": "3000000",
            "cpu/job/cpu.cfs_quota_us": "200000",
            "cpu/job/cpu.cfs_period_us": "100000",
            "cpu/job/step/cpu.cfs_quota_us": "-1",
            "cpu/job/step/cpu.cfs_period_us": "100000",
        },
    ),
}


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    """A machine of 16 cores, whose cgroups are as the returned function writes them."""
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 16)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(16), raising=False)

    def write(groups, mounts, files):
        top = tmp_path / "control groups"
        (tmp_path / "cgroup").write_text(groups)
        escaped = top.as_posix().replace(" ", r"\040")
        (tmp_path / "mountinfo").write_text(mounts.format(top=escaped), "utf-8")
        for name, text in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(text + "\n")

    return write


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_tightest_limit_of_the_group_and_those_above_it_counts(pretend, system):
    pretend(*SYSTEMS[system])
    assert usable_cores() == usable_cores(logical=True) == 2
    check_room(2_000_000, "This", "Lower that.")
    with pytest.raises(UsageError, match=r"2\.1 MB, and this container or job may use 2\.0 MB"):
        check_room(2_100_000, "This", "Lower that.")


@pytest.mark.parametrize(
    "system",
    [
        None,
        ("nonsense", "more nonsense", {}),
        ("0::/", V2, {"memory.max": "max", "cpu.max": "max 100000"}),
        ("0::/../elsewhere", V2, {"memory.max": "1000"}),
        (V1_GROUPS, V1.replace("{root}", "/"), {"memory/memory.limit_in_bytes": UNLIMITED}),
    ],
)
def test_without_a_limit_the_whole_machine_counts(pretend, system):
    if system:
        pretend(*system)
    assert (usable_cores(), memory_limit().size) == (16, psutil.virtual_memory().total)


def test_a_limit_on_the_address_space_counts_less_what_is_mapped(monkeypatch):
    process = SimpleNamespace(
        rlimit=lambda _: (9_000_000, -1), memory_info=lambda: SimpleNamespace(vms=6_000_000)
    )
    monkeypatch.setattr(psutil, "Process", lambda: process)
    monkeypatch.setattr(psutil, "RLIMIT_AS", 9, raising=False)
    monkeypatch.setattr(psutil, "RLIM_INFINITY", -1, raising=False)
    with pytest.raises(UsageError, match=r"\(ulimit -v\) leaves 3\.0 MB"):
        check_room(4_000_000, "This", "Lower that.")
    monkeypatch.delattr(psutil, "RLIMIT_AS")  # as on Windows and macOS
    check_room(4_000_000, "This", "Lower that.")
