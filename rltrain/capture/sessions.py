"""Opening an ONNX model in onnxruntime. This needs no torch."""

import onnxruntime


def open_session(model: bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # failures are raised anyway
    options.intra_op_num_threads = threads
    # Between calls the cores belong to the environments.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
