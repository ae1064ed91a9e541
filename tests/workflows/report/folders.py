"""Run folders whose every number is chosen, in both trainers' layouts."""

import json

import numpy as np
import yaml
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from rltrain.workflows.report.runs import REWARD


def launch(folder, began, points, start=None):
    """`points` are (step, seconds into the launch, {tag: a value or its samples}).

    rltrain marks the step that it starts from, and ML-Agents does not.
    """
    events = [Event(wall_time=began, file_version="brain.Event:2")]
    if start is not None:
        mark = {"status": SessionLog.START}
        events.append(Event(wall_time=began, step=start + 1, session_log=mark))
    for step, seconds, tags in points:
        values = [{"tag": tag, "simple_value": np.mean(x)} for tag, x in tags.items()]
        values += [
            {
                "tag": f"{tag}_hist",
                "histo": {"num": len(x), "sum": sum(x), "sum_squares": np.dot(x, x)},
            }
            for tag, x in tags.items()
            if isinstance(x, list)
        ]
        events += [
            Event(wall_time=began + seconds, step=step, summary={"value": [each]})
            for each in values
        ]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"events.out.tfevents.{began:010}.host"
    with path.open("wb") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())
    return path


def rewards(*values, first=100):
    """A point every 100 steps and every second."""
    return [(first + 100 * n, n + 1, {REWARD: value}) for n, value in enumerate(values)]


def write_logs(folder, **files):
    (folder / "run_logs").mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / "run_logs" / f"{name}.json").write_text(json.dumps(content))


def our_run(folder, points, seed=1, reason="max_steps", behavior="A", parameters=None, **settings):
    launch(folder / behavior, 1000, points, start=0)
    config = {
        "behaviors": {behavior: {"max_steps": 300, "summary_freq": 100} | settings},
        "env_settings": {"env": "Game", "seed": seed},
        "environment_parameters": parameters,
        "checkpoint_settings": {"run_id": f"run{seed}"},
    }
    (folder / "configuration.yaml").write_text(yaml.safe_dump(config))
    steps = points[-1][0] if points else 0
    summary = {"stopped_because": reason, "behaviors": {behavior: {"steps": steps}}}
    timers = {"total": 4, "children": {"environment": {"total": 1}, "learning": {"total": 3}}}
    write_logs(folder, manifest={}, summary=summary, timers=timers)
    return folder


def timer(total, **children):
    return {"total": total, "children": children}


def mlagents_run(folder, points):
    launch(folder / "A", 1000, points)
    config = {
        "default_settings": None,
        "behaviors": {"A": {"trainer_type": "ppo", "max_steps": 300, "summary_freq": 100}},
        "env_settings": {"env_path": "Game", "seed": -1, "base_port": 6000},
        "checkpoint_settings": {"run_id": "old", "load_model": False, "train_model": False},
    }
    (folder / "configuration.yaml").write_text(yaml.safe_dump(config))
    workers = timer(0, worker_root=timer(19) | {"is_parallel": True})
    step = timer(
        10, workers=workers, **{"SubprocessEnvManager._take_step": timer(3, evaluate=timer(2))}
    )
    advance = timer(7, _update_policy=timer(4), **{"RLTrainer._checkpoint": timer(1)})
    write_logs(folder, timers=timer(20, loop=timer(18, env_step=step, trainer_advance=advance)))
    return folder
