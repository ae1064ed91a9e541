"""Train on a Ray head and two nodes, and kill one halfway: python scripts/cluster_drill.py"""

import json
import subprocess
import sys

from ray_lab import RLTRAIN, Lab, in_lab

TRAININGS = [("cartpole", 160_000, 475), ("apex_dqn_cartpole", 80_000, 400)]  # steps, mark


def drill(lab: Lab) -> None:
    lab.add_node()
    passed = True
    for name, steps, mark in TRAININGS:
        victim = lab.add_node()
        behavior = {"max_steps": steps, "stop": "null", "evaluation": "{interval: 5000}"}
        settings = {f"behaviors.*.{key}": value for key, value in behavior.items()}
        training = lab.train(f"{name}.yaml", name, settings | {"env_settings.num_workers": 2})
        for step in training.summaries():
            if step == steps // 2:
                print("Killing a node.", file=sys.stderr)
                victim.pull_plug()

        model = lab.folder / name / "CartPole" / "best.onnx"
        command = [*RLTRAIN, "eval", str(model), "--episodes", "100", "--seed", "1000", "--json"]
        score = json.loads(subprocess.check_output(command))["CartPole"]["mean_reward"]
        lost = training.log.count("node is lost")
        print(f"{name}: lost {lost} worker, and scores {score:.1f} of {mark} needed", flush=True)
        passed &= lost == 1 and score >= mark
    sys.exit(not passed)


if __name__ == "__main__":
    in_lab(drill)
