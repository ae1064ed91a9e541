"""Recording a torch function once, to replay it without Python."""

import os

# Keeps onnxruntime from sending usage reports to its makers. It reads this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
