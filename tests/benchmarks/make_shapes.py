"""Write models of real layer shapes and random weights, for timing: one for each family, at Q4_K,
and one for each weight format. They have few layers and no tokenizer.

    make_shapes.py FOLDER
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from safetensors.numpy import save_file

Shapes = dict[str, tuple[int, ...]]

FORMATS = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4 NVFP4"
FORMATS += " TQ1_0 TQ2_0 F16 BF16 F32"
RANDOM = np.random.default_rng(0)


@dataclass
class Family:
    architecture: str
    vocabulary: int
    hidden: int
    inner: int
    heads: int
    kv_heads: int
    head_size: int
    settings: dict[str, Any] = field(default_factory=dict)

    def metadata(self, layers: int) -> dict[str, Any]:
        return {
            "block_count": layers,
            "context_length": 4096,
            "vocab_size": self.vocabulary,
            "embedding_length": self.hidden,
            "feed_forward_length": self.inner,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "rope.dimension_count": self.head_size,
            "rope.freq_base": 1e6,
        } | self.settings

    def projections(self, gated: bool = False) -> Shapes:
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        return {
            "attn_q": (queries * (1 + gated), self.hidden),
            "attn_k": (keys, self.hidden),
            "attn_v": (keys, self.hidden),
            "attn_output": (self.hidden, queries),
        }

    def attention(self, gated: bool = False) -> Shapes:
        norms: Shapes = dict.fromkeys(["attn_q_norm", "attn_k_norm"], (self.head_size,))
        return self.projections(gated) | norms

    def feed_forward(self) -> Shapes:
        widening = dict.fromkeys(["ffn_gate", "ffn_up"], (self.inner, self.hidden))
        return {"ffn_down": (self.hidden, self.inner), **widening}

    def ungated(self) -> Shapes:
        return {"ffn_up": (self.inner, self.hidden), "ffn_down": (self.hidden, self.inner)}

    def norms(self, *names: str) -> Shapes:
        return {f"{name}_norm": (self.hidden,) for name in ("attn", *names)}


def biased(shapes: Shapes) -> Shapes:
    return shapes | {f"{name}.bias": shape[:1] for name, shape in shapes.items()}


QWEN3_4B = Family("qwen3", 1024, 2560, 9728, 32, 8, 128)
DENSE_LAYERS = [QWEN3_4B.attention() | QWEN3_4B.feed_forward() | QWEN3_4B.norms("ffn")] * 4


def families() -> Iterator[tuple[str, Family, list[Shapes]]]:
    experts = {"expert_count": 128, "expert_used_count": 8, "expert_feed_forward_length": 768}
    moe = Family("qwen3moe", 151_936, 2048, 6144, 32, 4, 128, experts)
    mixture: Shapes = {
        "ffn_gate_inp": (128, 2048),
        "ffn_gate_exps": (128, 768, 2048),
        "ffn_up_exps": (128, 768, 2048),
        "ffn_down_exps": (128, 2048, 768),
    }
    yield "qwen3-30b-a3b", moe, [moe.attention() | moe.norms("ffn") | mixture] * 8

    recurrence = {
        "full_attention_interval": 4,
        "ssm.conv_kernel": 4,
        "ssm.state_size": 128,
        "ssm.group_count": 16,
        "ssm.time_step_rank": 32,
        "ssm.inner_size": 4096,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
    }
    hybrid = Family("qwen35", 151_936, 2560, 9216, 16, 4, 256, recurrence)
    delta_net: Shapes = {
        "attn_qkv": (8192, 2560),
        "attn_gate": (4096, 2560),
        "ssm_conv1d": (8192, 4),
        "ssm_alpha": (32, 2560),
        "ssm_beta": (32, 2560),
        "ssm_dt.bias": (32,),
        "ssm_a": (32,),
        "ssm_norm": (128,),
        "ssm_out": (2560, 4096),
    }
    rest = hybrid.feed_forward() | hybrid.norms("post_attention")
    period = [delta_net | rest] * 3 + [hybrid.attention(gated=True) | rest]
    yield "qwen3.5-4b", hybrid, period * 2

    gemma = Family("gemma3", 262_144, 2560, 10_240, 8, 4, 256, {"attention.sliding_window": 1024})
    norms = gemma.norms("ffn", "post_attention", "post_ffw")
    yield "gemma3-4b", gemma, [gemma.attention() | gemma.feed_forward() | norms] * 6

    phi = Family("phi3", 32_064, 3072, 8192, 32, 32, 96, {"attention.sliding_window": 2047})
    fused: Shapes = {
        "attn_qkv": (3 * 3072, 3072),
        "attn_output": (3072, 3072),
        "ffn_up": (2 * 8192, 3072),
        "ffn_down": (3072, 8192),
    }
    yield "phi3-mini", phi, [fused | phi.norms("ffn")] * 6

    caps = {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}
    gemma = Family("gemma2", 256_000, 2304, 9216, 8, 4, 256, caps)
    norms = gemma.norms("ffn", "post_attention", "post_ffw")
    # ik_llama.cpp knows Gemma 2 only by its real depths.
    yield "gemma2-2b", gemma, [gemma.projections() | gemma.feed_forward() | norms] * 26

    glm = Family("glm4", 151_552, 4096, 13_696, 32, 2, 128, {"rope.dimension_count": 64})
    fused = {"ffn_up": (2 * 13_696, 4096), "ffn_down": (4096, 13_696)}
    norms = glm.norms("ffn", "post_attention", "post_ffw")
    yield "glm4-9b", glm, [glm.projections() | fused | norms] * 4

    olmo = Family("olmo2", 100_352, 2048, 8192, 16, 16, 128)
    names = ["attn_q_norm", "attn_k_norm", "post_attention_norm", "post_ffw_norm"]
    norms = dict.fromkeys(names, (2048,))
    yield "olmo2-1b", olmo, [olmo.projections() | olmo.feed_forward() | norms] * 8

    epsilon = {"attention.layer_norm_epsilon": 1e-5}
    phi = Family("phi2", 51_200, 2560, 10_240, 32, 32, 80, epsilon | {"rope.dimension_count": 32})
    yield "phi2", phi, [biased(phi.projections() | phi.ungated() | phi.norms())] * 6

    coder = Family("starcoder2", 49_152, 3072, 12_288, 24, 2, 128, epsilon)
    layer = biased(coder.projections() | coder.ungated() | coder.norms("ffn"))
    yield "starcoder2-3b", coder, [layer] * 6


def noise(shape: tuple[int, ...], spread: float = 0.02) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32) * spread


def matrix(shape: tuple[int, ...], kind: Type) -> np.ndarray:
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    if weights == 1:
        return gguf.quantize(noise(shape), kind)
    # Without these bits, every half float in a block is small and finite.
    blocks = RANDOM.integers(0, 256, (int(np.prod(shape)) // weights, size), np.uint8) & 0x87
    if kind == Type.MXFP4:
        blocks[:, 0] = 120
    return blocks.reshape(*shape[:-1], -1)


def write_gguf(path: Path, family: Family, layers: list[Shapes], kind: Type) -> None:
    writer = gguf.GGUFWriter(path, family.architecture)
    for key, value in family.metadata(len(layers)).items():
        add = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
        add[type(value)](f"{family.architecture}.{key}", value)
    writer.add_tokenizer_model("no_vocab")
    shapes: Shapes = {
        "token_embd": (family.vocabulary, family.hidden),
        "output_norm": (family.hidden,),
    }
    # llama.cpp refuses a tied output matrix of NVFP4.
    if family.architecture in ("phi3", "glm4", "olmo2", "phi2") or kind == Type.NVFP4:
        shapes["output"] = shapes["token_embd"]
    if family.architecture in ("phi2", "starcoder2"):
        shapes["output_norm.bias"] = (family.hidden,)
    if family.architecture == "phi2":
        shapes["output.bias"] = (family.vocabulary,)
    for index, layer in enumerate(layers):
        shapes |= {f"blk.{index}.{name}": shape for name, shape in layer.items()}
    for name, shape in shapes.items():
        name += "" if name.endswith(("ssm_a", ".bias")) else ".weight"
        if name.endswith(".bias") and "ssm" not in name:
            writer.add_tensor(name, noise(shape))
        elif "norm" in name:
            writer.add_tensor(name, 1 + noise(shape))
        elif len(shape) == 1:
            writer.add_tensor(name, -abs(noise(shape, 1)))
        elif "conv" in name or "gate_inp" in name:
            writer.add_tensor(name, noise(shape, 0.5))
        else:
            # As llama.cpp's quantizer does where a row is no whole number of blocks.
            fitting = Type.Q5_0 if shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] else kind
            writer.add_tensor(name, matrix(shape, fitting), raw_dtype=fitting)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def packed(method: str, rows: int, columns: int, group: int) -> dict[str, np.ndarray]:
    def words(*shape: int) -> np.ndarray:
        return RANDOM.integers(0, 1 << 32, shape, np.uint32)

    scales = abs(noise((columns // group, rows), 0.002)).astype(np.float16)
    if method == "mlx":
        scales = scales.T.copy()
        return {"weight": words(rows, columns // 8), "scales": scales, "biases": -7.5 * scales}
    codes = words(columns, rows // 8) if method == "awq" else words(columns // 8, rows)
    zeros = words(columns // group, rows // 8)
    return {"qweight": codes.view(np.int32), "qzeros": zeros.view(np.int32), "scales": scales}


def write_packed(folder: Path, method: str, group: int) -> None:
    family, names = QWEN3_4B, gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 1)
    parts = [
        f"self_attn.{part}" for part in ["q_proj", "k_proj", "v_proj", "o_proj", "q_norm", "k_norm"]
    ]
    parts += [f"mlp.{part}_proj" for part in ("gate", "up", "down")]
    parts += ["input_layernorm", "post_attention_layernorm"]
    tensors = {
        "model.embed_tokens.weight": noise((family.vocabulary, family.hidden)).astype(np.float16),
        "model.norm.weight": np.ones(family.hidden, np.float16),
    }
    for (index, layer), part in product(enumerate(DENSE_LAYERS), parts):
        shape = layer[str(names.get_name(f"model.layers.0.{part}")).removeprefix("blk.0.")]
        if len(shape) == 1:
            planes = {"weight": np.ones(shape, np.float16)}
        else:
            planes = packed(method, shape[0], shape[1], group)
        tensors |= {f"model.layers.{index}.{part}.{name}": it for name, it in planes.items()}
    quantizer = {"bits": 4, "group_size": group}
    config: dict[str, Any] = {
        "model_type": "qwen3",
        "num_hidden_layers": len(DENSE_LAYERS),
        "max_position_embeddings": 4096,
        "vocab_size": family.vocabulary,
        "hidden_size": family.hidden,
        "intermediate_size": family.inner,
        "num_attention_heads": family.heads,
        "num_key_value_heads": family.kv_heads,
        "head_dim": family.head_size,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e6,
        "tie_word_embeddings": True,
    }
    if method == "mlx":
        config["quantization"] = quantizer
    else:
        config["quantization_config"] = quantizer | {"quant_method": method}
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, family, layers in families():
        write_gguf(folder / f"{name}.gguf", family, layers, Type.Q4_K)
    for name in FORMATS.split():
        write_gguf(folder / f"{name}.gguf", QWEN3_4B, DENSE_LAYERS, Type[name])
    for method, group in product(("awq", "gptq", "mlx"), (64, 128)):
        write_packed(folder / f"{method}-{group}", method, group)


if __name__ == "__main__":
    main()
