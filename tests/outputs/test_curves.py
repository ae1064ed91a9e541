import errno
import shutil
import subprocess
import sys
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rltrain.outputs.curve_reader import read_curves
from rltrain.outputs.curves import TensorBoardWriter


def plotted(folder):
    curves, damaged = read_curves(folder)
    assert not damaged
    return [point.step for point in curves["Reward"]]


def test_tensorboard_reads_scalars_histograms_and_text(tmp_path):
    TensorBoardWriter(tmp_path, 0, "beta: 1").write(5, {"Reward": 0.0}, {"Reward": [-1, 1]})
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [(each.step, each.value) for each in events.Scalars("Reward")] == [(5, 0)]
    histogram = events.Histograms("Reward_hist")[0].histogram_value
    assert (histogram.min, histogram.sum_squares, sum(histogram.bucket)) == (-1, 2, 2)
    [text] = events.Tensors("Hyperparameters/text_summary")
    assert text.tensor_proto.string_val == [b"    beta: 1"]
    assert events.SummaryMetadata("Hyperparameters/text_summary").plugin_data.plugin_name == "text"


def test_curves_need_nothing_of_the_tensorboard_package():
    program = "import sys; sys.modules['tensorboard'] = None; import rltrain.outputs.curve_reader"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_full_disk_warns_once_and_loses_no_point(tmp_path, monkeypatch, caplog):
    def write_half(path, mode):
        with open(path, mode) as file:  # noqa: PTH123
            file.write(b"half an event")
        raise OSError(errno.ENOSPC, "No space left on device")

    curves = TensorBoardWriter(tmp_path, 0, "")
    curves.write(1, {"Reward": 1}, {})
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", write_half)
        for step in (2, 3):
            curves.write(step, {"Reward": 1}, {})
    curves.write(4, {"Reward": 1}, {})
    assert plotted(tmp_path) == [1, 2, 3, 4]
    [warning] = caplog.messages
    assert "No space left" in warning


def test_curves_go_on_when_their_folder_is_blocked_or_deleted(tmp_path, caplog):
    (run := tmp_path / "run").touch()
    curves = TensorBoardWriter(run / "A", 0, "")
    curves.write(1, {"Reward": 1}, {})
    run.unlink()
    curves.write(2, {"Reward": 1}, {})
    assert plotted(run / "A") == [1, 2]
    shutil.rmtree(run)
    curves.write(3, {"Reward": 1}, {})
    assert plotted(run / "A") == [3]
    assert len(caplog.messages) == 1
