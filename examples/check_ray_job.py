"""Runs ray_job.py on a local cluster, kills a worker in mid-job, and compares with one process.

Usage: check_ray_job.py MODEL
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

LINES = 256


def keep_ray_on_this_machine(home: Path) -> None:
    """Must run before Ray is imported."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Despite its name, this binds Ray to loopback on every system.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    # Without this file Ray asks the clouds' metadata addresses where it is, statistics or not.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = str(home)


def run_on_ray(batch: Path, arguments: list[str], folder: Path) -> list[str]:
    keep_ray_on_this_machine(folder)
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parent)
    import ray

    # isort: split
    from ray_job import Tenon, results

    killed = folder / "killed"

    class KilledOnce(Tenon):
        def send(self, lines: Iterable[str]) -> None:
            super().send(lines)
            try:
                killed.touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)

    ray.init(
        address="local",
        num_cpus=3,
        num_gpus=0,
        resources={"TPU": 0},
        include_dashboard=False,
        object_store_memory=100 << 20,
        _temp_dir=str(folder),
    )
    try:
        rows = list(results(str(batch), 2, arguments, KilledOnce))
    finally:
        ray.shutdown()
    assert killed.exists(), "no worker was killed"
    return rows


def answers(results: Iterable[str]) -> list[tuple[Any, ...]]:
    rows = map(json.loads, results)
    return sorted(
        (row["task_id"], row["status"], row["text"], row["key"]) for row in rows
    )


def main(model: str) -> None:
    arguments = [model, "--regex", "[0-9]{1,3}", "--no-gpu"]
    with tempfile.TemporaryDirectory() as folder:
        batch = Path(folder, "input.jsonl")
        lines = ({"task_id": n, "prompt": f"{n} + 1 ="} for n in range(LINES))
        batch.write_text("".join(json.dumps(line) + "\n" for line in lines))
        command = ["tenon", "run", *arguments, "--batch-jsonl", str(batch)]
        alone = answers(subprocess.check_output(command, text=True).splitlines())
        spread = answers(run_on_ray(batch, arguments, Path(folder)))
    assert len(alone) == LINES
    assert spread == alone, "Ray's results differ from one process's"
    print(f"{LINES} lines on Ray, one worker killed: the same as one process")


if __name__ == "__main__":
    main(sys.argv[1])
