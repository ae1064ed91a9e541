"""A real Ray cluster on one Linux machine, for `cluster_drill.py`.

The head and each node get a network namespace, joined by a bridge with no route out. This needs
`unshare`, `nsenter` and `ip`. Everything that it starts ends with the script.
"""

import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from rltrain.processes.guard import family_of, kill

CONFIGS = Path(__file__).parents[1] / "configs"
RLTRAIN, RAY = [sys.executable, "-m", "rltrain"], str(Path(sys.executable).with_name("ray"))
HEAD = "10.77.0.1:6379"


def ip(words: str, inside: list[str] | None = None) -> None:
    subprocess.run([*(inside or []), "ip", *words.split()], check=True)


class Machine:
    """One Ray node, in a network namespace of its own."""

    def __init__(self, number: int, folder: Path, *role: str) -> None:
        self.link, address = f"wire{number}", f"10.77.0.{number}"
        command = ["unshare", "--net", "sh", "-c", "echo; exec sleep infinity"]
        holder = subprocess.Popen(command, stdout=subprocess.PIPE)
        assert holder.stdout and holder.stdout.readline()
        self.inside = ["nsenter", "--net", "--target", str(holder.pid)]
        ip(f"link add {self.link} type veth peer name eth0 netns {holder.pid}")
        ip(f"link set {self.link} master hub up")
        for words in ("link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up"):
            ip(words, self.inside)

        log = folder / f"ray-{number}.log"
        options = [f"--node-ip-address={address}", "--object-store-memory=200000000", *role]
        with log.open("w") as file:
            command = [*self.inside, RAY, "start", "--block", "--disable-usage-stats", *options]
            self.ray = psutil.Popen(command, stdout=file, stderr=file)
        while "Ray runtime started" not in log.read_text():
            if self.ray.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.5)

    def pull_plug(self) -> None:
        """Cut the node's network and then kill it, so that the cluster gets no notice."""
        ip(f"link set {self.link} down")
        kill(family_of(self.ray))


class Lab:
    """A Ray cluster of a head and any number of nodes, on which trainings can be started."""

    def __init__(self, folder: Path) -> None:
        ip("link add hub up type bridge")
        role = "--head", "--num-cpus=0", "--include-dashboard=false", f"--temp-dir={folder}/ray"
        self.folder, self.head, self._machines = folder, Machine(1, folder, *role), 1

    def add_node(self) -> Machine:
        self._machines += 1
        return Machine(self._machines, self.folder, f"--address={HEAD}", "--num-cpus=2")

    def train(self, config: str, run_id: str, settings: dict[str, object]) -> "Training":
        command = [*RLTRAIN, "run", str(CONFIGS / config), "--cluster", HEAD, "--seed", "1"]
        command += ["--results-dir", str(self.folder), "--run-id", run_id]
        command += [f"--set={path}={value}" for path, value in settings.items()]
        return Training([*self.head.inside, *command])


class Training:
    """A running `rltrain run`, and its log so far."""

    def __init__(self, command: list[str]) -> None:
        self.process, self.log = psutil.Popen(command, stderr=subprocess.PIPE, text=True), ""

    def summaries(self) -> Iterator[int]:
        """Yield the step of each summary as it is written. A run that fails ends the script."""
        for line in self.process.stderr:
            print(line, end="", file=sys.stderr)
            self.log += line
            if step := re.search(r"Step: (\d+)", line):
                yield int(step[1])
        if self.process.wait():
            sys.exit("The run failed.")


def in_lab(job: Callable[[Lab], None]) -> None:
    """Run this script again in namespaces of its own, and the job there."""
    if os.getpid() == 1:
        return job(Lab(Path(sys.argv[1])))
    # Ray takes half a minute to give a node up, and these runs are hardly longer.
    variables = {"RAY_health_check_period_ms": "1000", "RAY_health_check_timeout_ms": "2000"}
    variables |= {"RAY_health_check_failure_threshold": "3", "RAY_USAGE_STATS_ENABLED": "0"}
    variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    apart = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    with tempfile.TemporaryDirectory() as scratch:
        command = [*apart, sys.executable, sys.argv[0], scratch]
        sys.exit(subprocess.run(command, env=os.environ | variables).returncode)
