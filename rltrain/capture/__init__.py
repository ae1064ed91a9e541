"""Recording a torch function once, to replay it without Python."""

import os

# Or onnxruntime would report on each graph to its makers. It reads this as it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
