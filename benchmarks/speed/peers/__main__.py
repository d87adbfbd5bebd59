"""Takes a peer's name and its arguments as JSON, runs it, and prints a summary."""

import json
import sys
import time
from contextlib import redirect_stdout
from importlib import import_module

if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        module = import_module(f"benchmarks.speed.peers.{sys.argv[1]}")
        started = time.perf_counter()
        summary = module.run(**json.loads(sys.argv[2])) or {}
    print(json.dumps({"seconds": time.perf_counter() - started, **summary}))
