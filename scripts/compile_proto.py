"""Compile Unity's messages.proto into the descriptor set that rltrain loads.

Unlike generated code, a descriptor set is tied to no version of protobuf.
"""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "rltrain" / "environments" / "unity"


def compile_proto(output: Path) -> None:
    # In a process of its own, since its copy of protobuf can clash with torch's.
    protoc = [sys.executable, "-m", "grpc_tools.protoc"]
    subprocess.run([*protoc, f"-I{FOLDER}", f"-o{output}", "messages.proto"], check=True)


if __name__ == "__main__":
    compile_proto(FOLDER / "messages.binpb")
