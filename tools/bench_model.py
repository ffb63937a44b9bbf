"""Times decode and QLoRA steps of a Llama-3-8B-shaped model of random weights, as CUDA graphs, and
holds a step's peak memory against `t4 model vram`. Both sides have our norms and SwiGLU.

Usage: python3 tools/bench_model.py [--t4 build/t4] [--layers 32]
"""

import argparse
import copy
import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from typing import Any
from unittest import mock

import peft
import torch
import transformers

import t4twin

CONTEXT = 512
GIB = 2**30


def graph_ms(step: Callable[[], Any]) -> float:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(2):
            step()
    with torch.cuda.graph(graph, stream=stream):
        step()
    samples = []
    for _ in range(7):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end))
    return float(statistics.median(samples))


def random_model(config: Any, format: str | None) -> Any:
    """One block, copied: each has memory of its own, and only one is quantised."""
    small = copy.deepcopy(config)
    small.num_hidden_layers = 1
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(
            small, dtype=torch.float16
        )
    model = t4twin.quantize(model, format) if format else t4twin.fuse(model)
    blocks = model.model.layers
    for index in range(1, config.num_hidden_layers):
        blocks.append(copy.deepcopy(blocks[0]))
        blocks[index].self_attn.layer_idx = index
    model.config.num_hidden_layers = len(blocks)
    return model.eval()


@torch.no_grad()
def decode_ms(model: Any) -> float:
    cache = transformers.StaticCache(config=model.config, max_cache_len=CONTEXT + 32)
    tokens = torch.randint(1000, (1, CONTEXT + 1), device="cuda")
    model(tokens[:, :-1], past_key_values=cache, logits_to_keep=1)
    position = torch.tensor([[CONTEXT]], device="cuda")
    mask = (torch.arange(CONTEXT + 32, device="cuda") <= CONTEXT).view(1, 1, 1, -1)
    return graph_ms(
        lambda: model(tokens[:, -1:], mask, position, cache).logits.argmax(-1)
    )


class DequantThenCublas(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any, layer: Any) -> Any:
        ctx.layer = layer
        return x.half() @ layer.dequantize().T

    @staticmethod
    def backward(ctx: Any, dy: Any) -> Any:
        return dy @ ctx.layer.dequantize(), None


def training_step(
    model: Any, optimiser: Any, batch: int, length: int
) -> Callable[[], None]:
    tokens = torch.randint(1000, (batch, length), device="cuda")
    mask = torch.ones(length, length, dtype=torch.bool, device="cuda").tril()[
        None, None
    ]

    def step() -> None:
        with torch.autocast("cuda", torch.float16, cache_enabled=False):
            loss = model(
                input_ids=tokens, attention_mask=mask, labels=tokens, use_cache=False
            ).loss
        optimiser.backward(loss)
        optimiser.step()

    return step


def compare_memory(t4: str, model: Any, config: Any) -> None:
    model.gradient_checkpointing_enable({"use_reentrant": False})
    step = training_step(model, t4twin.AdamW(model, fused=False), 4, 512)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    for _ in range(3):
        step()
    model.gradient_checkpointing_disable()
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        options = ["--task", "qlora", "--batch", "4", "--context", "512", "--json"]
        budget = json.loads(
            subprocess.check_output([t4, "model", "vram", folder, *options])
        )
    reserved = budget["total_bytes"] - budget["bytes"]["cuda_context"]
    for name, measured, modelled in (
        (
            "allocated",
            torch.cuda.max_memory_allocated(),
            reserved - budget["bytes"]["allocator"],
        ),
        ("reserved", torch.cuda.max_memory_reserved(), reserved),
    ):
        print(
            f"QLoRA at 4 x 512, peak {name}: {measured / GIB:.2f} GiB; modelled {modelled / GIB:.2f}"
        )


def compare_steps(model: Any, length: int) -> None:
    step = training_step(model, t4twin.AdamW(model), 1, length)
    ours = graph_ms(step)
    with mock.patch.object(
        t4twin.QuantLinear,
        "forward",
        lambda layer, x: DequantThenCublas.apply(x, layer),
    ):
        theirs = graph_ms(step)
    print(
        f"QLoRA step, {length} tokens: {ours:.1f} ms; dequantising for cuBLAS {theirs:.1f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--t4", default="build/t4")
    parser.add_argument("--layers", type=int, default=32)
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    config = transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=args.layers,
        num_attention_heads=32,
        num_key_value_heads=8,
    )
    print(f"measured on {torch.cuda.get_device_name()}")
    model = peft.get_peft_model(
        random_model(config, "nf4"), peft.LoraConfig(r=16, target_modules="all-linear")
    ).train()
    compare_memory(args.t4, model, config)
    for length in (128, 2048):
        compare_steps(model, length)
    del model
    for format in (None, "u4", "nf4"):
        print(
            f"decode, {format or 'f16'}: {decode_ms(random_model(config, format)):.2f} ms a token"
        )


if __name__ == "__main__":
    main()
