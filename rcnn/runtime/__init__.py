"""How work runs: devices, precision, threads and memory."""

import os

# ONNX Runtime reads this as it loads. Its own switch comes too late to stop its first report.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
