"""Times a Llama-3-8B-shaped model of random weights as a user runs it, beside f16 and bitsandbytes, and
holds the peak memory of QLoRA under Trainer against `t4 model vram`. `gpt_oss` writes a
checkpoint of gpt-oss-20b's shape, which takes 14 GB of disk, and loads and runs that.

Usage: python3 tools/bench_model.py [--t4 build/t4] [--layers 32] [layer] [generate] [peers] [qlora] [gpt_oss]
"""

import argparse
import copy
import functools
import gc
import importlib.util
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import save_file

import t4twin

GIB = 2**30
F16, BF16 = torch.float16, torch.bfloat16


def seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    """The median, on the wall clock."""
    samples = []
    for _ in range(repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        samples.append(time.perf_counter() - start)
    return sorted(samples)[repeats // 2]


def random_model(config: Any, dtype: torch.dtype, format: str | None) -> Any:
    """One block, copied: each has memory of its own, and only one is quantised."""
    gc.collect()
    small = copy.deepcopy(config)
    small.num_hidden_layers = 1
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(small, dtype=dtype)
    blocks = model.model.layers
    if format == "bitsandbytes":
        import bitsandbytes

        for name, old in list(blocks[0].named_modules()):
            if isinstance(old, torch.nn.Linear):
                sizes = old.in_features, old.out_features
                new = bitsandbytes.nn.Linear4bit(
                    *sizes, False, dtype, quant_type="nf4", device="meta"
                )
                new.weight = bitsandbytes.nn.Params4bit(
                    old.weight.data.cpu(), False, quant_type="nf4"
                )
                blocks[0].set_submodule(name, new.cuda())
    elif format:
        t4twin.quantize(model, format)
    for index in range(1, config.num_hidden_layers):
        blocks.append(copy.deepcopy(blocks[0], {id(model.config): model.config}))
        blocks[index].self_attn.layer_idx = index
    model.config.num_hidden_layers = len(blocks)
    return model.eval()


def with_lora(model: Any) -> Any:
    settings = peft.LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM")
    return peft.get_peft_model(model, settings)


def report_rate(
    name: str,
    model: Any,
    context: int = 128,
    batch: int = 1,
    count: int = 256,
    **options: Any,
) -> None:
    """All that follows the first token counts, the capture too."""
    tokens = torch.randint(1000, (batch, context), device="cuda")

    def generate(length: int) -> Callable[[], Any]:
        return lambda: model.generate(tokens, max_new_tokens=length, **options)

    generate(3)()
    first, second, whole = (seconds(generate(length)) for length in (1, 2, count + 1))
    print(
        f"{name}: {batch * count / (whole - first):.1f} tokens/s; "
        f"first token {first * 1e3:.0f} ms, second {(second - first) * 1e3:.0f} ms"
    )


@torch.no_grad()
def report_kernels(model: Any) -> None:
    tokens = torch.randint(1000, (1, 128), device="cuda")
    cache = model(input_ids=tokens).past_key_values
    model(input_ids=tokens[:, :1], past_key_values=cache)
    torch.cuda.synchronize()
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CUDA]
    ) as profile:
        model(input_ids=tokens[:, :1], past_key_values=cache)
        torch.cuda.synchronize()
    kernels = [e for e in profile.key_averages() if e.device_time_total]
    blocks = model.config.num_hidden_layers
    launches = sum(kernel.count // blocks for kernel in kernels)
    total = sum(kernel.device_time_total for kernel in kernels)
    print(f"  {launches} launches a block, and {total / 1e3:.2f} ms of kernels a token")
    for kernel in kernels:
        if kernel.device_time_total > total / 100:
            print(
                f"    {kernel.count:3} x {kernel.device_time:6.1f} us  {kernel.key[:60]}"
            )


def bench_generate(config: Any, _: str) -> None:
    for format, dtype in (("u4", BF16), ("nf4", F16), ("u4", F16)):
        model, name = random_model(config, dtype, format), f"{format}, {dtype}"
        report_rate(name, model)
        report_kernels(model)
    report_rate(f"{name}, context 4096", model, context=4096)
    report_rate(f"{name}, sampling", model, do_sample=True, top_p=0.9)
    report_rate(f"{name}, batch 8", model, batch=8)
    report_rate(f"{name}, LoRA of rank 16", with_lora(model).eval(), count=128)


def bench_peers(config: Any, _: str) -> None:
    report_rate("transformers, f16", random_model(config, F16, None), count=24)
    if importlib.util.find_spec("bitsandbytes"):
        report_rate(
            "bitsandbytes, nf4", random_model(config, F16, "bitsandbytes"), count=24
        )
    else:
        print("bitsandbytes: skipped, as it is not installed")


@torch.no_grad()
def bench_layer(*_: Any) -> None:
    """The host's time: the kernels take less than it."""
    plain = torch.nn.Linear(4096, 4096, False, "cuda", F16)
    x = torch.randn(1, 1, 4096, device="cuda").half()

    def repeat(layer: torch.nn.Module) -> None:
        for _ in range(500):
            layer(x)

    for layer in (plain, t4twin.QuantLinear.from_matrix(plain.weight, None, "u4")):
        each = seconds(functools.partial(repeat, layer), 7) / 500
        print(f"an eager {type(layer).__name__} call: {each * 1e6:.1f} us")


def train(model: Any, batch: int, length: int, folder: str) -> float:
    rows = [
        {"input_ids": row, "labels": row}
        for row in torch.randint(1000, (batch, length))
    ]
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=batch,
        max_steps=2,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    return (
        seconds(transformers.Trainer(model, arguments, train_dataset=rows).train, 1) / 2
    )


def bench_qlora(config: Any, t4: str) -> None:
    model = with_lora(
        peft.prepare_model_for_kbit_training(random_model(config, BF16, "nf4"))
    )
    for batch, length in ((4, 512), (1, 8192)):
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        with tempfile.TemporaryDirectory() as folder:
            step = train(model, batch, length, folder)
            config.save_pretrained(folder)
            options = f"--task qlora --batch {batch} --context {length} --json".split()
            budget = json.loads(
                subprocess.check_output([t4, "model", "vram", folder, *options])
            )
        reserved = budget["total_bytes"] - budget["bytes"]["cuda_context"]
        print(
            f"QLoRA in bf16 at {batch} x {length}: {step:.2f} s a step; peak allocated "
            f"{torch.cuda.max_memory_allocated() / GIB:.2f} GiB (modelled {(reserved - budget['bytes']['allocator']) / GIB:.2f}), "
            f"reserved {torch.cuda.max_memory_reserved() / GIB:.2f} (modelled {reserved / GIB:.2f})"
        )


def write_gpt_oss(folder: str, layers: int) -> None:
    """As published: experts in MXFP4, and the rest in bf16. Each block has the same random weights."""
    sizes = {"num_local_experts": 32, "num_hidden_layers": layers}
    config = transformers.GptOssConfig(**sizes, dtype=BF16, eos_token_id=200002)
    with torch.device("meta"):
        shapes = transformers.GptOssForCausalLM(config).state_dict()
    tensors = {}
    for name, like in shapes.items():
        if ".layers." in name and ".layers.0." not in name:
            continue
        if like.ndim == 3:
            count, k, n = like.shape
            blocks = torch.randint(
                256, (count, n, k // 32, 16), dtype=torch.uint8, device="cuda"
            )
            tensors[f"{name}_blocks"] = blocks.cpu()
            tensors[f"{name}_scales"] = (blocks[..., 0] % 4 + 118).cpu()
        else:
            values = torch.randn(like.shape, dtype=BF16, device="cuda") / 50
            tensors[name] = (values + ("norm" in name)).cpu()
    block = {name: tensors.pop(name) for name in list(tensors) if ".layers." in name}
    files: dict[str, str] = {}
    for index in range(layers + 1):
        renamed = {name.replace(".0.", f".{index}."): t for name, t in block.items()}
        shard, file = renamed if index < layers else tensors, f"{index}.safetensors"
        save_file(shard, f"{folder}/{file}", {"format": "pt"})
        files |= dict.fromkeys(shard, file)
    with open(f"{folder}/model.safetensors.index.json", "w") as index_file:
        json.dump({"metadata": {}, "weight_map": files}, index_file)
    config.quantization_config = {"quant_method": "mxfp4"}
    config.save_pretrained(folder)


def bench_gpt_oss(config: Any, _: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_gpt_oss(folder, config.num_hidden_layers * 3 // 4)
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        model = t4twin.from_pretrained(folder)
    print(
        f"gpt-oss in mxfp4 loads in {time.perf_counter() - start:.0f} s, "
        f"and holds {torch.cuda.memory_allocated() / GIB:.2f} GiB"
    )
    report_rate("gpt-oss, context 4096", model, context=4096 - 129, count=128)
    print(
        f"  peak allocated {torch.cuda.max_memory_allocated() / GIB:.2f} GiB, "
        f"reserved {torch.cuda.max_memory_reserved() / GIB:.2f}"
    )
    report_rate("gpt-oss", model, count=128)
    report_kernels(model)
    report_rate("gpt-oss, batch 8", model, batch=8, count=64)


def main() -> None:
    benches = {
        "gpt_oss": bench_gpt_oss,
        "layer": bench_layer,
        "qlora": bench_qlora,
        "generate": bench_generate,
        "peers": bench_peers,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(benches))
    parser.add_argument("--t4", default="build/t4")
    parser.add_argument("--layers", type=int, default=32)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(benches):
        parser.error(f"there is no part {unknown.pop()}")
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    config = transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=args.layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
        eos_token_id=128001,
    )
    print(
        f"measured on {torch.cuda.get_device_name()}, with transformers {transformers.__version__}"
    )
    for part in args.parts:
        benches[part](config, args.t4)


if __name__ == "__main__":
    main()
