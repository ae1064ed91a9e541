"""Time rltrain and its peers in turns, and print Markdown tables row by row.

    python scripts/benchmark.py --peer-python PEERS/bin/python --sbx
    python scripts/benchmark.py U1 --unity U1 Game.x86_64 game.yaml --mlagents-learn mlagents-learn

The parts are each --scene NAME (by the player's clock), each --game NAME (time to a good agent),
each --allowance NAME (the score after as long as ML-Agents takes for STEPS),
W1 to W4 and each --unity NAME (speed), CartPole and LunarLander (time to solve), steps, agents
and vector (scaling), and Atari (the memory of replay; it needs the extra `atari`). Name none to
run them all.
Standard error gets each single run.
The peers' interpreter needs stable-baselines3, gymnasium[mujoco,box2d], and sbx-rl for --sbx.
"""

import argparse
import compileall
import math
import os
import shlex
import sys
from pathlib import Path

from benchmarking import allowance, games, replay_memory, scaling, scenes, solving, speed
from benchmarking.runs import SCRIPTS, Failed, row


def words(command: str) -> list[str]:
    """Split a command into words, with absolute paths, since each run starts in its own folder."""
    parts = shlex.split(command, posix=os.name != "nt")
    return [str(Path(part).absolute()) if Path(part).is_file() else part for part in parts]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART")
    add("--peer-python", type=words, help="an interpreter that has the peers")
    add("--sbx", action="store_true", help="time SBX too")
    add("--mlagents-learn", type=words, help="the command that starts ML-Agents' trainer")
    add("--unity", nargs=3, action="append", default=[], metavar=("NAME", "BUILD", "CONFIG"))
    add("--scene", nargs=3, action="append", default=[], metavar=("NAME", "BUILD", "CONFIG"))
    game = ("NAME", "BUILD", "CONFIG", "MARK", "EPISODES")
    add("--game", nargs=len(game), action="append", default=[], metavar=game)
    timed = (*game, "STEPS")
    add("--allowance", nargs=len(timed), action="append", default=[], metavar=timed)
    add(
        "--prefer",
        nargs="+",
        default=["time"],
        choices=("time", "steps", "neither"),
        help="what `init` is told for a game",
    )
    add(
        "--repeats",
        type=int,
        default=3,
        help="with seeds from 1, or 101 for a game; the median is given",
    )
    add("--overlapped", action="store_true", help="also time each scene with `threaded`")
    add("--scale", type=float, default=1, help="multiplies every run's steps")
    add("--give-up", type=float, default=math.inf, help="seconds to wait for a solved task")
    options = parser.parse_args()
    if options.repeats < 1 or options.scale <= 0:
        parser.error("--repeats and --scale must be above 0")
    if options.allowance and not options.mlagents_learn:
        parser.error("--allowance needs --mlagents-learn, whose pace sets the time")
    try:
        modules = scenes, games, allowance, speed, solving, scaling, replay_memory
        tables = {table: table.parts(options) for table in modules}
    except (OSError, ValueError) as error:
        parser.error(str(error))
    known = [name for parts in tables.values() for name in parts]
    if unknown := [name for name in options.parts if name not in known]:
        parser.error(f"there is no part {unknown[0]}; choose from {', '.join(known)}")

    compileall.compile_dir(SCRIPTS.parent / "rltrain", quiet=1)  # as pip did for the peers
    failures = []
    for table, parts in tables.items():
        if names := [name for name in options.parts or known if name in parts]:
            print(f"\n{table.LEGEND}\n\n{row(*table.COLUMNS)}\n|{'---|' * len(table.COLUMNS)}")
        for name in names:
            try:
                print(*table.rows(name, parts[name], options), sep="\n", flush=True)
            except Failed as failure:  # the other parts are still worth timing
                print(failure, file=sys.stderr)
                failures.append(name)
    if failures:
        sys.exit(f"These parts failed: {', '.join(failures)}.")


if __name__ == "__main__":
    main()
