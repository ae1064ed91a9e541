"""Finds a Unity build, starts copies of it, and makes sure that they end."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from rltrain.config.settings import RunSettings
from rltrain.config.variables import revealed
from rltrain.errors import UsageError
from rltrain.logs import readable
from rltrain.processes import guard

_SUFFIXES = (".app", ".exe", ".x86_64", ".x86")


def find_executable(env: str, platform: str = sys.platform) -> Path:
    """Find a build's program from its path, with or without the extension."""
    given = Path(env).expanduser().absolute()
    stem = given.with_suffix("") if given.suffix in _SUFFIXES else given
    if platform == "darwin":
        folder = Path(f"{stem}.app", "Contents", "MacOS")
        candidates = [folder / stem.name, *sorted(folder.glob("*"))]
    elif platform == "win32":
        inside = [each for each in stem.glob("*.exe") if "UnityCrashHandler" not in each.name]
        candidates = [Path(f"{stem}.exe"), *sorted(inside)]
    else:
        candidates = [Path(f"{stem}.x86_64"), Path(f"{stem}.x86"), stem]
    for candidate in (*candidates, given):
        if candidate.is_file():
            return candidate
    raise UsageError(
        f"There is no Unity build at {env} (looked for {candidates[0]}). Give the path of a build "
        "for this system, or a name that begins with gym:, pettingzoo: or builtin:."
    )


class Build:
    """One running copy of a build."""

    def __init__(self, command: list[str], log: str | None):
        self.log = log
        # gRPC would send even a call to localhost through a proxy.
        exempt = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
        variables = {**os.environ, "no_proxy": f"{exempt},localhost,127.0.0.1".lstrip(",")}
        try:
            self.process = psutil.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=variables,
                **guard.OUT_OF_REACH_OF_CTRL_C,
            )
        except OSError as error:
            fix = "Is it built for this system?"
            if isinstance(error, PermissionError):
                fix = "Make it executable with chmod +x."
            raise UsageError(f"Cannot start {command[0]}: {error.strerror}. {fix}") from error

    def exit_status(self) -> int | None:
        return self.process.poll()

    def end(self, timeout: float) -> None:
        """Give the build `timeout` seconds to quit, then kill its process tree."""
        family = guard.family_of(self.process)
        try:
            with suppress(psutil.TimeoutExpired):
                self.process.wait(timeout)
        finally:
            guard.kill(family)
        self.process.wait()


class Launcher:
    """Starts copies of a build. The guard process kills them if the trainer is killed."""

    def __init__(self, env: str, settings: RunSettings, log_folder: Path | None):
        self._executable = find_executable(env)
        self._engine = settings.engine_settings
        self._arguments = list(map(str, revealed(settings.env_settings.env_args or ())))
        self._log_folder = log_folder

    def launch(self, copy: int, port: int, restarts: int) -> Build:
        command = [str(self._executable)]
        if self._engine.no_graphics or (self._engine.no_graphics_monitor and copy > 0):
            command += ["-nographics", "-batchmode"]
        command += ["--mlagents-port", str(port)]
        flags, log = [argument.lower() for argument in self._arguments], None
        if "-logfile" in flags:
            log = next(iter(self._arguments[flags.index("-logfile") + 1 :]), None)
        elif self._log_folder:
            self._log_folder.mkdir(parents=True, exist_ok=True)
            # A restart must not overwrite the log that tells why it was needed.
            name = f"Player-{copy}-restart-{restarts}.log" if restarts else f"Player-{copy}.log"
            log = readable(str(self._log_folder.absolute() / name))
            command += ["-logFile", log]
        build = Build([*command, *self._arguments], log)
        guard.watch(build.process.pid)
        return build
