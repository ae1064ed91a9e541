"""Store small runs and a half-finished sweep as the installed rltrain writes them.

Run it once for each release that changes a format, as `python make_archive.py version-N.zip`.
Further arguments choose among the ids in runs.yaml and `sweep`; without any, it stores them all.
An archive is never made again: it stands for what users of that release have on their disks.
"""

import json
import shutil
import sys
import tempfile
import time
import zipfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnxruntime
import psutil
import yaml

import rltrain

SMALL = {
    "env_settings.seed": 1,
    "env_settings.num_workers": 0,
    "behaviors.A.max_steps": 200,
    "behaviors.A.summary_freq": 100,
    "behaviors.A.keep_checkpoints": 1,
    "behaviors.A.network_settings.hidden_units": 4,
    "behaviors.A.hyperparameters.batch_size": 16,
    "behaviors.A.hyperparameters.buffer_size": 64,
    "behaviors.A.hyperparameters.learning_rate": 0.01,
}
SWEEP = {
    "base": "results/a2c/configuration.yaml",
    "set": {"behaviors.A.max_steps": 3000},
    "search": {"behaviors.A.hyperparameters.learning_rate": {"min": 1e-4, "max": 1e-2}},
    "budget": {"trials": 2},
    **dict.fromkeys(("seeds", "finalists", "final_seeds", "episodes"), 1),
}


def best_actions(model, inputs):
    """The model's deterministic outputs and next memory, as lists."""
    session = onnxruntime.InferenceSession(model)
    names = [x.name for x in session.get_outputs() if x.name.startswith(("determ", "recurrent"))]
    outputs = session.run(names, {name: np.array(x, np.float32) for name, x in inputs.items()})
    return {name: x.tolist() for name, x in zip(names, outputs, strict=True)}


def record_actions(model):
    random, inputs = np.random.default_rng(0), {}
    for each in onnxruntime.InferenceSession(model).get_inputs():
        values = random.uniform(-2, 2, (12, *each.shape[1:])).round(2)
        inputs[each.name] = (np.ones_like(values) if "mask" in each.name else values).tolist()
    return {"inputs": inputs, "outputs": best_actions(model, inputs)}


def train_runs(runs):
    actions = {}
    for name, config in runs.items():
        behavior = {"trainer_type": name} | config.get("behaviors", {}).get("A", {})
        overrides = SMALL | {"checkpoint_settings.run_id": name}
        rltrain.train(config | {"behaviors": {"A": behavior}}, overrides=overrides)
        actions[name] = record_actions(f"results/{name}/A.onnx")
    Path("actions.json").write_text(json.dumps(actions))


def interrupt_sweep():
    """Kill a sweep once its second trial has a checkpoint."""
    Path("sweep.yaml").write_text(yaml.safe_dump(SWEEP))
    with psutil.Popen([sys.executable, "-m", "rltrain", "sweep", "sweep.yaml"]) as sweep:
        while not any(Path("results/sweeps/sweep").glob("trial-2/*/A/A-6??.onnx")):
            assert sweep.poll() is None
            time.sleep(0.001)
        for process in [*sweep.children(recursive=True), sweep]:
            process.kill()


if __name__ == "__main__":
    runs = yaml.safe_load(Path(__file__).with_name("runs.yaml").read_bytes())
    chosen = sys.argv[2:] or [*runs, "sweep"]
    with (
        zipfile.ZipFile(sys.argv[1], "x", zipfile.ZIP_DEFLATED) as archive,
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
    ):
        shutil.copy(Path(__file__).with_name("own.py"), ".")
        train_runs({name: config for name, config in runs.items() if name in chosen})
        if "sweep" in chosen:
            interrupt_sweep()
        for path in sorted(Path().rglob("*")):
            if path.is_file() and path.name != "lock" and path.suffix != ".pyc":
                archive.write(path)
