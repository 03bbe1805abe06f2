"""`episodio.info`, and how many bytes it reads."""

import psutil

import episodio
import episodio.formats.mapped.bags
from benchmark.contenders import serve


def info(bags):
    before = psutil.Process().io_counters().read_chars
    counts = {topic["name"]: topic["count"] for topic in episodio.info(bags)["contents"]}
    return {"frames": counts["/front/image/compressed"], "bytes": psutil.Process().io_counters().read_chars - before}


if __name__ == "__main__":
    serve(globals())
