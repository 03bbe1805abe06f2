"""The programs that are timed. Each runs as `python -m benchmark.contenders.MODULE FUNCTION ARGUMENT...`.

A module imports its libraries first, and the clock then runs round the function alone.
"""

import json
import sys
import time


def serve(functions):
    """The last line printed has the seconds, and whatever the function returned."""
    name, *arguments = sys.argv[1:]
    start = time.perf_counter()
    result = functions[name](*arguments)
    print("\n" + json.dumps({"seconds": time.perf_counter() - start, "result": result}))
