"""Measures, with PyTorch, what the figures in docs/gpu.md are compared with.

peers.py ceilings                    the card's bandwidth and bf16 matmul rate
peers.py checkpoint SIZE FOLDER      writes a random-weight Qwen3; add a tokenizer to run it
peers.py decode                      transformers on the 0.6B shape, static cache, compiled
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch
from transformers import AutoModelForCausalLM, PreTrainedModel, Qwen3Config, StaticCache

# Hidden size, feed-forward size, layers and heads.
SHAPES = {"0.6B": (1024, 3072, 28, 16), "4B": (2560, 9728, 36, 32)}
PROMPT = 512
STEPS = 64


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def ceilings() -> None:
    source = torch.randn(1 << 30, device="cuda")
    target = torch.empty_like(source)
    seconds = median_seconds(lambda: target.copy_(source), 21)
    print(f"copy: {2 * source.nbytes / seconds / 1e9:.0f} GB/s, read plus written")
    left, right = torch.randn(2, 8192, 8192, device="cuda", dtype=torch.bfloat16)
    seconds = median_seconds(lambda: left @ right, 21)
    print(f"bf16 matmul: {2 * 8192**3 / seconds / 1e12:.0f} TFLOP/s")


def random_model(size: str) -> PreTrainedModel:
    hidden, feed_forward, layers, heads = SHAPES[size]
    config = Qwen3Config.from_dict(
        {
            "hidden_size": hidden,
            "intermediate_size": feed_forward,
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
            "num_key_value_heads": 8,
            "head_dim": 128,
            "tie_word_embeddings": True,
            "eos_token_id": 2,
        }
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        model: PreTrainedModel = AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16
        )
    return model.eval()


@torch.no_grad()
def decode() -> None:
    """Calls the model directly, which leaves out the overhead of `generate`."""
    model = random_model("0.6B")
    cache = StaticCache(config=model.config, max_cache_len=PROMPT + 2 * STEPS)

    def step(tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        output = model(
            tokens,
            position_ids=positions[None],
            past_key_values=cache,
            logits_to_keep=1,
        )
        best: torch.Tensor = output.logits.argmax(-1)
        return best

    positions = torch.arange(PROMPT, device="cuda")
    token = step(positions[None], positions)
    position = positions[-1:].clone()
    compiled = torch.compile(step, mode="reduce-overhead", fullgraph=True)

    def advance() -> object:
        token.copy_(compiled(token, position.add_(1)))
        return token.item()

    median_seconds(advance, 5)
    seconds = median_seconds(advance, STEPS)
    print(f"transformers: {seconds * 1e3:.3f} ms, {1 / seconds:.0f} tokens/s")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["ceilings"]:
            ceilings()
        case ["checkpoint", size, folder] if size in SHAPES:
            random_model(size).save_pretrained(folder)
        case ["decode"]:
            decode()
        case _:
            sys.exit(__doc__)
