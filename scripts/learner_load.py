"""What a step costs on a Ray cluster, for docs/scaling.md: python scripts/learner_load.py

Times are CPU times, between two summaries of a run whose start-up is over.
"""

import numpy as np
import psutil
from ray_lab import Lab, Machine, Training, in_lab

from rltrain.processes.guard import family_of

IMAGES = {"env_settings.env_kwargs": "{vectors: 0, images: 1, image_shape: [3, 84, 84]}"}
IMAGES |= {"behaviors.*.hyperparameters": "{batch_size: 256, buffer_size: 2048}"}
USUAL = {"behaviors.*.hyperparameters": "{batch_size: 1024, buffer_size: 10240, num_epoch: 3}"}
USUAL |= {"behaviors.*.network_settings.hidden_units": 128}
WORKLOADS = {  # a config, its changes, and the steps between summaries
    "PPO, CartPole": ("cartpole.yaml", USUAL, 60_000),
    "Ape-X DQN, CartPole": ("apex_dqn_cartpole.yaml", {}, 12_000),
    "PPO, 84 x 84 colour images": ("simple.yaml", IMAGES, 4_500),
}


def meters(lab: Lab, node: Machine, training: Training) -> np.ndarray:
    """Bytes to and from the head, and seconds of the learner and of the node."""
    wire = psutil.net_io_counters(pernic=True)[lab.head.link]
    seconds = [sum(each.cpu_times()[:2]) for each in (training.process, *family_of(node.ray))]
    return np.array([wire.bytes_sent + wire.bytes_recv, seconds[0], sum(seconds[1:])])


def measure(lab: Lab) -> None:
    node = lab.add_node()
    print("| Workload | Bytes | Learner, µs | Worker, µs | Workers that fill it | At 1 ms a step |")
    for number, (name, (config, changes, steps)) in enumerate(WORKLOADS.items()):
        behavior = {"max_steps": 4 * steps, "summary_freq": steps}
        behavior |= {"stop": "null", "evaluation": "null"}
        settings = {f"behaviors.*.{key}": value for key, value in behavior.items()} | changes
        settings |= {"env_settings.num_workers": 1, "env_settings.num_envs": 8}
        training = lab.train(config, str(number), settings | {"torch_settings.threads": 1})
        readings = [
            meters(lab, node, training) for step in training.summaries() if step < 4 * steps
        ]
        size, learner, worker = (readings[2] - readings[0]) / (2 * steps) * [1, 1e6, 1e6]
        cells = f"{size:,.0f}", f"{learner:,.0f}", f"{worker:,.0f}", f"{worker / learner:.1f}"
        print(f"| {name}", *cells, f"{(worker + 1000) / learner:.1f} |", sep=" | ", flush=True)


if __name__ == "__main__":
    in_lab(measure)
