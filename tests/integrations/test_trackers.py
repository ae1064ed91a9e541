"""The built-in trackers with their real libraries, offline or on a local file."""

import pytest

from tests.workflows.runs import PROBE, Run

pytestmark = pytest.mark.integration


def test_weights_and_biases_gets_the_curves_of_each_launch_under_one_id(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    tracked = {"callbacks": [{"wandb": {"mode": "offline", "project": "test"}}]}
    (run := Run(tmp_path, env=PROBE)).train(tracked)
    run.train(tracked, resume=True, max_steps=150)
    first, second = run.path.glob("run_logs/wandb/offline-run-*/*.wandb")
    assert first.name == second.name
    assert all(b"A/Environment/Cumulative Reward" in log.read_bytes() for log in (first, second))


def test_mlflow_gets_the_curves_and_the_settings_of_each_launch(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    import mlflow

    client = mlflow.MlflowClient(uri := f"sqlite:///{(tmp_path / 'runs.db').as_posix()}")
    client.delete_experiment(client.create_experiment("rltrain"))
    tracked = {"callbacks": [{"mlflow": {"tracking_uri": uri}}]}
    run = Run(tmp_path, env=PROBE)
    run.config["environment_parameters"] = {"/wind:x/": 1, "/wind;x/": 2}
    run.train(tracked)
    run.train(tracked, resume=True, max_steps=150)
    [copy] = client.search_runs([client.get_experiment_by_name("rltrain-2").experiment_id])
    curve = client.get_metric_history(copy.info.run_id, "A/Environment/Cumulative Reward")
    assert [(point.step, point.value) for point in curve] == [(50, 5), (100, 5), (150, 5)]
    assert (copy.info.status, copy.data.params["behaviors.A.max_steps"]) == ("FINISHED", "100")
    assert copy.data.tags["resumed.behaviors.A.max_steps"] == "150"
    assert sum("wind_x" in name for name in copy.data.metrics) == 2

    client.delete_run(copy.info.run_id)
    run.train(tracked, resume=True, max_steps=200)
    assert len(client.search_runs([copy.info.experiment_id])) == 1
    assert "mlflow failed" not in caplog.text
