"""Peak memory with replies of 40 KB, at 10,000 and 100,000 of them.

python -m benchmarks.long_replies [reasoning] [text]

The long part is either the reasoning, or the reply's own text, which analysis must read.
"""

import subprocess
import sys
import time

from benchmarks.fast_server import fast_server
from benchmarks.measure import peak_memory, scratch_project
from storage.reader import Store

SIZES, LONG_BYTES, TOP_UP = (10_000, 100_000), 40_000, 10


def measured(process):
    began = time.time()
    own, whole = peak_memory(process)
    assert process.returncode == 0
    return own, whole, time.time() - began


def stages(replies, long_text):
    with (
        fast_server(long_bytes=LONG_BYTES, long_text=long_text) as server,
        scratch_project() as project,
    ):
        project.write([server.model(max_concurrency=256)], samples=replies // 2)
        peaks = {"sweep": measured(project.start("--samples", replies // 2 - TOP_UP))}
        peaks["top-up"] = measured(project.start())
        command = [sys.executable, "-m", "pipeline.analyze", project.out]
        peaks["analysis"] = measured(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        assert project.table("kl")["valid_actor", "valid_mentalizer"].row(0) == (replies // 2,) * 2
        assert not Store(project.out).files.list("journal")
    return peaks


def main():
    for where in sys.argv[1:] or ["reasoning", "text"]:
        small, large = (stages(replies, where == "text") for replies in SIZES)
        for stage in small:
            (own, whole, _), (own_large, whole_large, seconds) = small[stage], large[stage]
            print(
                f"long {where}, {stage}: {own:,.0f} and {own_large:,.0f} MB ({own_large / own:.2f}x); "
                f"with Ray's processes {whole:,.0f} and {whole_large:,.0f} MB "
                f"({whole_large / whole:.2f}x); the larger took {seconds:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
