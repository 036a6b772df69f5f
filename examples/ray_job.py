"""Spreads a batch over a Ray cluster. Each worker holds one warm `tenon run --batch-jsonl -`.

Usage: ray_job.py INPUT.jsonl OUTPUT.jsonl WORKERS MODEL [TENON FLAGS...]

Every node needs `tenon` on its PATH, and the model and any @files at the same paths. Results come
in no fixed order and `line` counts within a worker, so give each input line a `task_id`.
"""

import subprocess
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray.data

CPUS_PER_WORKER = 1
LINES_PER_CALL = 64


class Tenon:
    def __init__(self, arguments: list[str]) -> None:
        command = ["tenon", "run", *arguments, "--batch-jsonl", "-", "--quiet"]
        self.command = [*command, "--threads", str(CPUS_PER_WORKER)]
        self.process = self.start()

    def start(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def send(self, lines: Iterable[str]) -> None:
        assert self.process.stdin
        self.process.stdin.writelines(f"{line}\n".encode() for line in lines)
        self.process.stdin.flush()

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[str]]:
        if self.process.poll() is not None:
            self.process = self.start()
        assert self.process.stdout
        lines = batch["text"]
        # Writing and reading at once keeps both pipes from filling.
        with ThreadPoolExecutor(1) as writer:
            writer.submit(self.send, lines)
            results = [self.process.stdout.readline() for _ in lines]
        if not results[-1].endswith(b"\n"):
            raise ChildProcessError(f"tenon ended with status {self.process.wait()}")
        return {"result": [result.decode() for result in results]}


def results(
    path: str, workers: int, arguments: list[str], worker: type[Tenon] = Tenon
) -> Iterator[str]:
    lines = ray.data.read_text(path).repartition(
        target_num_rows_per_block=LINES_PER_CALL
    )
    answers = lines.map_batches(
        worker,
        fn_constructor_args=(arguments,),
        compute=ray.data.ActorPoolStrategy(size=workers),
        batch_size=LINES_PER_CALL,
        num_cpus=CPUS_PER_WORKER,
    )
    return (row["result"] for row in answers.iter_rows())


if __name__ == "__main__":
    with open(sys.argv[2], "x", encoding="utf-8") as output:
        output.writelines(results(sys.argv[1], int(sys.argv[3]), sys.argv[4:]))
