"""Time each feature through the command line, on a small and a large input, beside a peer or a limit.

    features.py --tenon BIN --server llama-server --model SMOLLM2.gguf --tokenizer tokenizer.json \\
        --wide MODEL_WITH_A_LARGE_VOCABULARY [GROUP...]

Prints rows of a Markdown table. A ratio above 1 is in tenon's favour. Needs jq, gguf, jsonschema and
tokenizers.
"""

import argparse
import json
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

Json = dict[str, Any]

THREADS = "2"
# The fastest found for ik_llama.cpp on two cores.
PEER_FLAGS = "-cram 0 --no-warmup --spec-type suffix:n_max=8,n_min=1,suffix_min_match_len=2"
TINY_MODEL = Path(__file__).parent.parent / "fixtures" / "llama.gguf"
RANDOM = random.Random(0)
WORDS = [
    "amber",
    "brook",
    "cedar",
    "delta",
    "ember",
    "field",
    "grove",
    "harbor",
    "island",
    "juniper",
    "kettle",
    "lantern",
    "meadow",
    "north",
    "orchard",
    "pebble",
    "quarry",
    "river",
    "summit",
    "timber",
    "upland",
    "valley",
    "willow",
    "yard",
]
NAMES = ["Ada", "Boris", "Chen", "Dara", "Emil", "Farah", "Goran", "Hana", "Ivo", "Jun"]
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 20}, "age": {"type": "integer"}},
    "required": ["name", "age"],
    "additionalProperties": False,
}


def story(sentences: int) -> str:
    """About 14 tokens a sentence."""
    return " ".join(
        f"{RANDOM.choice(NAMES)}, {RANDOM.randrange(18, 90)}, lives near the "
        f"{' '.join(RANDOM.sample(WORDS, 2))}."
        for _ in range(sentences)
    )


def question(sentences: int) -> str:
    return f"{story(sentences)}\nGive the first person as JSON."


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def run(*command: object, stdin: str = "", allowed: tuple[int, ...] = (0,)) -> str:
    done = subprocess.run(
        list(map(str, command)), input=stdin.encode(), capture_output=True, check=False
    )
    if done.returncode not in allowed:
        sys.exit(f"exit {done.returncode}: {done.stderr.decode()[-500:]}")
    return done.stdout.decode()


def lines(rows: list[Json]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def row(feature: str, size: str, ours: float, other: float, who: str) -> None:
    cells = [feature, size, f"{ours:.3g} s", f"{other:.3g} s, {who}", f"{other / ours:.1f}"]
    print(f"| {' | '.join(cells)} |", flush=True)


class Features:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch = args, scratch
        self.flags = ["--threads", THREADS, "--no-gpu", "--no-schema-prompt", "-q"]
        self.command = [args.tenon, "run", args.model, "--system", "Be brief.", *self.flags]

    @contextmanager
    def peer(self, repack: bool) -> Iterator[Callable[[Json], object]]:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]

        def ask(line: Json) -> object:
            turns = {"system": "Be brief.", "user": line["prompt"]}.items()
            prompt = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns)
            body = line | {"prompt": prompt + "<|im_start|>assistant\n", "temperature": 0}
            body |= {"cache_prompt": True, "n_predict": line.get("max_tokens", 4096)}
            url = f"http://127.0.0.1:{port}/completion"
            return json.load(urllib.request.urlopen(url, json.dumps(body).encode()))

        command = [self.args.server, "-m", self.args.model, "-t", THREADS, "-c", "4096"]
        command += ["--host", "127.0.0.1", "--port", str(port), *PEER_FLAGS.split()]
        quiet = subprocess.DEVNULL
        server = subprocess.Popen(
            command + ["-rtr"] * repack, stdout=quiet, stderr=quiet, cwd=self.scratch
        )
        try:
            while server.poll() is None:
                try:
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health")
                    break
                except OSError:
                    time.sleep(0.02)
            yield ask
        finally:
            server.kill()
            server.wait()

    def race(self, feature: str, size: str, jobs: list[Json], flags: list[str]) -> None:
        """Both sides from process start. One job is a one-shot run under `flags`."""

        def peer() -> None:
            with self.peer(repack=len(jobs) > 1) as ask:
                for job in jobs:
                    ask(job)

        if len(jobs) == 1:
            ours = timed(partial(run, *self.command, *flags, stdin=jobs[0]["prompt"]))
        else:
            ours = timed(partial(run, *self.command, "--batch-jsonl", "-", stdin=lines(jobs)))
        row(feature, size, ours, timed(peer), "peer")

    def one_shots(self) -> None:
        for sentences in (2, 20, 200):
            job = {"prompt": question(sentences), "json_schema": PERSON}
            size = f"a prompt of {sentences} sentences"
            self.race("`--json-schema`", size, [job], ["--json-schema", json.dumps(PERSON)])
        for count in (2, 20):
            prompt = f"{story(count)}\nList the names and ages."
            grammar = f'root ::= ([A-Z] [a-z]{{2,5}} ": " [0-9] [0-9] "\\n"){{{count}}}'
            regex = f"([A-Z][a-z]{{2,5}}: [0-9][0-9]\\n){{{count}}}"
            job = {"prompt": prompt, "grammar": grammar}
            self.race("`--grammar`", f"{count} records", [job], ["--grammar", grammar])
            self.race("`--regex`", f"{count} records", [job], ["--regex", regex])

    def choices(self) -> None:
        """Every option is scored, so the limit is a prompt as long as all of them."""
        options = [f"{first} {second}" for first in WORDS for second in WORDS]
        RANDOM.shuffle(options)
        for count in (5, 500):
            prompt, flags = question(2), [f"--choice={option}" for option in options[:count]]
            ours = timed(partial(run, *self.command, *flags, stdin=prompt))
            # In pieces of a line each, so that attention is as short as it is for an option.
            pieces = [options[first:count][:10] for first in range(0, count, 10)]
            jobs = [{"prompt": prompt + " ".join(piece), "max_tokens": 1} for piece in pieces]
            limit = timed(partial(run, *self.command, "--batch-jsonl", "-", stdin=lines(jobs)))
            row("`--choice`", f"{count} options", ours, limit, "to prefill them")

    def batches(self) -> None:
        for count in (4, 40):
            sizes = [60 if index % 10 == 1 else 1 for index in range(count)]
            jobs = [{"prompt": question(size), "json_schema": PERSON} for size in sizes]
            self.race("A batch of unequal lines", f"{count} lines, of 1 or 60 sentences", jobs, [])
            jobs = []
            for _ in range(count):
                keys = RANDOM.sample(WORDS, 3)
                fields = {key: {"enum": RANDOM.sample(NAMES, 3)} for key in keys}
                schema = PERSON | {"properties": fields, "required": keys}
                jobs.append({"prompt": question(2), "json_schema": schema})
            self.race("A schema for each line", f"{count} lines", jobs, [])

    def warm_process(self) -> None:
        pipe = subprocess.PIPE
        command = [*self.command, "--batch-jsonl", "-"]
        with (
            subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as warm,
            self.peer(repack=True) as ask,
        ):

            def ours(job: Json) -> None:
                assert warm.stdin and warm.stdout
                print(json.dumps(job), file=warm.stdin, flush=True)
                assert json.loads(warm.stdout.readline())["status"] == "ok"

            for sentences in (2, 20):
                jobs = [{"prompt": question(sentences), "json_schema": PERSON} for _ in range(5)]
                times = [[timed(partial(side, job)) for job in jobs] for side in (ours, ask)]
                first, second = map(statistics.median, times)
                size = f"a line of {sentences} sentences"
                row("A warm process on stdin", size, first, second, "peer")

    def overheads(self) -> None:
        """Decode rates with no drafts and nearly nothing forced, each between two plain runs."""
        sampling = ["--temperature", "0.8", "--top-p", "0.95", "--repeat-penalty", "1.1"]
        variants = {
            "A schema": ["--json-schema", '{"type": "string", "minLength": 9000}'],
            "A grammar": ["--grammar", 'root ::= ([a-zA-Z]+ " ")+ "\\x01"'],
            "A regex": ["--regex", r"([a-zA-Z]+ )+\x01"],
            "Thinking": ["--thinking", "on", "--thinking-budget", "{tokens}", "--regex", "yes|no"],
            "`--stream`": ["--stream"],
            "`--logprobs 20`": ["--logprobs", "20"],
            "`--trace`": ["--trace"],
            "Top-p and a penalty": sampling,
            "The same with `--top-k 0`": [*sampling, "--top-k", "0"],
        }

        def rate(tokens: int, flags: list[str]) -> float:
            command = [self.args.tenon, "run", self.args.wide, "Write.", "--json", "--no-drafts"]
            flags = [flag.replace("{tokens}", str(tokens - 6)) for flag in flags]
            text = run(*command, "-n", tokens, *self.flags, *flags, allowed=(0, 15))
            report = json.loads(text.splitlines()[-1] if "--stream" in flags else text)
            drawn = report["tokens_generated"] - report["tokens_forced"]
            return report["tok_per_sec"] * drawn / report["tokens_generated"]

        for tokens, rounds in ((24, 7), (240, 1)):
            plain = [rate(tokens, [])]
            for feature, flags in variants.items():
                rates, ratios = [], []
                for _ in range(rounds):
                    rates.append(rate(tokens, flags))
                    plain.append(rate(tokens, []))
                    ratios.append(rates[-1] / statistics.mean(plain[-2:]))
                ours, ratio = statistics.median(rates), statistics.median(ratios)
                cells = f"{ours:.1f} tok/s | {ours / ratio:.1f}, a plain run | {ratio:.2f}"
                print(f"| {feature} | {tokens} tokens | {cells} |", flush=True)

    def tools(self) -> None:
        tenon, python = self.args.tenon, [sys.executable, "-c"]
        encode = "import sys, tokenizers; tokenizers.Tokenizer.from_file(sys.argv[1])"
        encode += ".encode_batch_fast(sys.stdin.readlines())"
        for megabytes in (0.5, 50):
            text = "\n".join(story(10) for _ in range(int(megabytes * 2600)))
            ours = timed(partial(run, tenon, "tokenize", self.args.model, stdin=text))
            other = timed(partial(run, *python, encode, self.args.tokenizer, stdin=text))
            row("`tokenize`", f"{len(text) / 1e6:.2g} MB", ours, other, "`tokenizers`")
        schema = json.dumps({"type": "array", "items": PERSON})
        validate = "import sys, json, jsonschema as j; j.validate(json.load(sys.stdin), %s)"
        for count in (100, 10_000):
            text = json.dumps([{"name": RANDOM.choice(NAMES), "age": age} for age in range(count)])
            ours = timed(partial(run, tenon, "check", "--json-schema", schema, "-", stdin=text))
            other = timed(partial(run, *python, validate % json.loads(schema), stdin=text))
            row("`check`", f"{count:,} objects", ours, other, "`jsonschema`")
        ours = timed(partial(run, tenon, "inspect", self.args.model))
        other = timed(partial(run, sys.executable, "-m", "gguf.scripts.gguf_dump", self.args.model))
        row("`inspect`", "a GGUF file", ours, other, "`gguf-dump`")

    def resume(self) -> None:
        """Every line is kept, so the limit is reading both files."""
        for count in (10_000, 1_000_000):
            source, results = self.scratch / f"in{count}", self.scratch / f"out{count}"
            source.write_text(lines([{"task_id": line, "prompt": "a"} for line in range(count)]))
            command = [self.args.tenon, "run", TINY_MODEL, "--batch-jsonl", source, *self.flags]
            resume = partial(run, *command, "--regex", "a", "--output", results, "--resume")
            resume()
            limit = timed(partial(run, "jq", "empty", source, results))
            row("`--resume`", f"{count:,} lines", timed(resume), limit, "`jq` reading them")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("tenon", "server", "model", "tokenizer", "wide"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    groups = ["one_shots", "choices", "batches", "warm_process", "overheads", "tools", "resume"]
    parser.add_argument("groups", nargs="*", default=groups, help=f"of {groups}")
    args = parser.parse_args()
    args.model, args.server = args.model.resolve(), args.server.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        for group in args.groups:
            getattr(Features(args, Path(scratch)), group)()


if __name__ == "__main__":
    main()
