"""Prefill and decode rates of each model, beside the better of llama-bench's two ways to load it.

rates.py --tenon BIN --peer llama-bench [-p 512] [-n 64] MODEL...
"""

import argparse
import json
import re
import subprocess
from pathlib import Path


def output(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=True
    ).stdout


def peer_rates(peer: str, model: Path, flags: list[str]) -> dict[str, float]:
    # Its log lines fall among its JSON.
    text = output(peer, "-m", model, "-rtr", "0,1", "-r", 2, "-o", "json", *flags)
    best: dict[str, float] = {}
    for prompt, rate in re.findall(r'"n_prompt": (\d+).*?"avg_ts": ([\d.]+)', text, re.DOTALL):
        phase = "prefill" if int(prompt) else "decode"
        best[phase] = max(best.get(phase, 0), float(rate))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenon", required=True)
    parser.add_argument("--peer")
    parser.add_argument("--threads", default="2")
    parser.add_argument("-p", default="512")
    parser.add_argument("-n", default="64")
    parser.add_argument("models", nargs="+", type=Path)
    args = parser.parse_args()
    flags = ["-p", args.p, "-n", args.n, "--threads", args.threads]
    for model in args.models:
        ours = json.loads(output(args.tenon, "bench", model, "--json", "--ceilings", *flags))
        peer = peer_rates(args.peer, model, flags) if args.peer and model.is_file() else {}
        cells = [model.name]
        for phase in ("prefill", "decode"):
            if rate := ours.get(f"{phase}_tok_s"):
                cells.append(f"{phase} {rate:.1f} tok/s")
                if phase in peer:
                    cells[-1] += f", peer {peer[phase]:.1f}, {rate / peer[phase]:.2f}x"
        if read := ours.get("decode_gb_s"):
            cells.append(f"{read:.1f} GB/s, {read / ours['read_gb_s']:.0%} of plain reads")
        print(" | ".join(cells), flush=True)


if __name__ == "__main__":
    main()
