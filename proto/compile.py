"""Compile caffe.proto into the descriptor set that the package loads. With --check, only verify that they agree."""

import argparse
import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

FOLDER = Path(__file__).resolve().parent
COMPILED = FOLDER.parent / "pycaffe_lite" / "proto" / "caffe.binpb"


def compile_schema() -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / COMPILED.name
        if protoc.main(["protoc", f"--proto_path={FOLDER}", f"--descriptor_set_out={output}", "caffe.proto"]):
            sys.exit("caffe.proto does not compile")
        return output.read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the compiled form is stale")
    if not parser.parse_args().check:
        COMPILED.write_bytes(compile_schema())
    elif COMPILED.read_bytes() != compile_schema():
        sys.exit(f"{COMPILED.name} does not match caffe.proto. Run: python proto/compile.py")


if __name__ == "__main__":
    main()
