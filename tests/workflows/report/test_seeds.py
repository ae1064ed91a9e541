"""Which runs a report takes for seeds of one config."""

import pytest
from click.testing import CliRunner

from rltrain.cli.main import main
from rltrain.workflows.report.configs import group_seeds
from rltrain.workflows.report.runs import read_runs
from tests.workflows.report.folders import our_run, rewards


def test_each_seed_gets_a_run_and_the_report_groups_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.yaml").write_text("default_settings: {max_steps: 400, summary_freq: 200}")
    words = "run a.yaml --env builtin:simple --see 9 --seeds 1,2 --jobs 2 --run-id x --resume"
    done = CliRunner().invoke(main, words.split())
    assert done.exit_code == 0 and "[seed 2] [INFO] Stopped because: max_steps" in done.output
    [config] = group_seeds(read_runs([tmp_path / "results"]))
    assert (config.name, [x.settings.env_settings.seed for x in config.runs]) == ("x", [1, 2])
    assert CliRunner().invoke(main, ["run", "a.yaml", "--seeds", "1,-2"]).exit_code == 2


@pytest.mark.parametrize(
    ("seeds", "are_grouped"),
    [
        ({"tuned-7": 7, "tuned-12": 12}, True),
        ({"trial-0/seed-0": 0, "trial-0/seed-1000": 1000}, True),
        ({"sac_s01": 1, "sac_s02": 2}, True),
        ({"Seed1/walk": 1, "Seed2/walk": 2}, True),
        ({"monday": 1, "tuesday": 2}, False),
        ({"v1": 1, "v2": 2}, False),
        ({"try-1": 4821, "try-2": 977}, False),
        ({"try-11": 1, "try-12": 2}, False),
        ({"before-1": 1, "after-2": 2}, False),
        ({"before/ppo-1": 1, "after/ppo-2": 2}, False),
    ],
)
def test_runs_are_seeds_if_their_names_differ_only_in_their_seeds(tmp_path, seeds, are_grouped):
    for name, seed in seeds.items():
        our_run(tmp_path / name, rewards(1), seed)
    sizes = [len(config.runs) for config in group_seeds(read_runs([tmp_path]))]
    assert sizes == ([2] if are_grouped else [1, 1])
