"""The PPO examples solve their tasks as they are shipped."""

from pathlib import Path

import pytest

import rltrain

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.mark.learn
@pytest.mark.parametrize(("name", "mark"), [("cartpole", 475), ("lunar_lander", 200)])
def test_the_training_return_reaches_the_mark_on_four_of_five_seeds(name, mark, tmp_path):
    returns = []
    for seed in range(1, 6):
        overrides = {"env_settings.seed": seed, "checkpoint_settings.run_id": str(seed)}
        overrides["checkpoint_settings.results_dir"] = str(tmp_path)
        [behavior] = rltrain.train(CONFIGS / f"{name}.yaml", overrides=overrides)[
            "behaviors"
        ].values()
        returns.append(behavior["mean_reward"])
        if sum(each >= mark for each in returns) == 4:
            break
    print(returns)
    assert sum(each >= mark for each in returns) == 4
