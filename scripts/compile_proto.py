"""Compile Unity's messages.proto into the descriptor set that rltrain loads.

Unlike generated code, a descriptor set is tied to no version of protobuf.
"""

from pathlib import Path

from grpc_tools import protoc

FOLDER = Path(__file__).parents[1] / "rltrain" / "environments" / "unity"


def compile_proto(output: Path) -> None:
    if protoc.main(["protoc", f"-I{FOLDER}", f"-o{output}", "messages.proto"]):
        raise SystemExit(1)


if __name__ == "__main__":
    compile_proto(FOLDER / "messages.binpb")
