import copy
import json
import os
import subprocess
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

import t4twin
from t4twin import ops
from t4twin.storage import stack_to_tensor

ROOT = Path(__file__).resolve().parents[2]
T4 = ROOT / os.environ.get("T4_BUILD", "build") / "t4"
FORMATS = ["u4", "s4", "u3", "s3", "u8", "s8", "fp8", "nf4", "fp4", "q4_k", "q6_k"]
FORMATS += ["q5_0", "q5_1", "q2_k", "iq4_xs", "mxfp4", "nvfp4"]
NUMBERS = [0.01, 0.9, 0.99, 1e-8, 0.1]


def run(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def same_bits(a, b):
    a, b = (
        t.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
        for t in (a, b)
    )
    return a.dtype == b.dtype and torch.equal(a.view(torch.uint8), b.view(torch.uint8))


def layer_of(format, device, n=40, k=256, **options):
    return t4twin.QuantLinear.from_matrix(
        torch.randn(n, k) / 16, torch.randn(n), format, device=device, **options
    )


def experts_of(format, count=3, n=40, k=256):
    return [
        t4twin.Weights.quantize(w.numpy(), format)
        for w in torch.randn(count, n, k) / 16
    ]


def tiny_llama(**changes):
    sizes = {
        "vocab_size": 100,
        "hidden_size": 128,
        "intermediate_size": 256,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    }
    return (
        transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes | changes))
        .half()
        .eval()
    )


def tokens_on(device, length=24):
    return (torch.arange(length, device=device) * 7 % 100)[None]


def every_call(device):
    """Each op with some arguments, by name."""

    def normal(*shape, dtype=torch.float16):
        return torch.randn(shape).to(device, dtype)

    def state():
        arrays = [normal(40, 256, dtype=torch.float32).abs() for _ in range(3)]
        words = [torch.zeros(1, dtype=torch.int32, device=device) for _ in range(2)]
        return [*arrays, normal(40, 256), *words, NUMBERS]

    gate, up = (
        (layer.weight.packed, layer.weight.note)
        for layer in (layer_of("u4", device), layer_of("u4", device))
    )
    x, other, dy, w, weight = (
        normal(2, 3, 256),
        normal(2, 3, 256),
        normal(2, 3, 40),
        normal(40, 256),
        normal(256),
    )
    q, k, v = normal(2, 4, 5, 64), normal(2, 2, 5, 64), normal(2, 2, 5, 64)
    tables, labels = (
        [normal(1, 5, 64), normal(1, 5, 64)],
        torch.arange(6, device=device).view(2, 3) * 7,
    )
    masking = [
        0.125,
        True,
        3,
        normal(2, 5) > -1,
        torch.tensor([0, 1], device=device).int(),
        normal(4).float(),
    ]
    cache = [
        normal(2, 2, 9, 64),
        normal(2, 2, 9, 64),
        torch.tensor(7, device=device).int(),
    ]
    arguments = {
        "attention": [q, k, v, *masking],
        "attention_backward": [
            normal(2, 5, 4, 64),
            normal(2, 5, 4, 64),
            normal(2, 4, 5).float() + 3,
            q,
            k,
            v,
            *masking,
        ],
        "rope_tables": [labels, 2**55 * torch.arange(1, 9, device=device)],
        "rope": [q, k, *tables],
        "rope_to_cache": [q, k, v, *tables, *cache, normal(64), normal(64), 1e-5],
        "dense_matmul": [x, w, normal(40)],
        "dense_backward_input": [dy, w],
        "dense_backward_weight": [dy, x, w.float()],
        "cross_entropy": [dy, labels],
        "cross_entropy_backward": [dy, labels, normal(2, 3).float()],
        "joined_matmul": [x, [gate[0], up[0]], [gate[1], up[1]], [normal(40), None]],
        "grouped_matmul": [
            x[0],
            *stack_to_tensor(experts_of("u4"), torch.device(device))[:2],
            labels.T % 3,
            normal(3, 40),
            normal(3, 2),
            True,
        ],
        "matmul": [x, *gate, None, "auto", False, normal(40)],
        "matmul_backward_input": [dy, *gate],
        "dequant": [*gate, torch.bfloat16],
        "rmsnorm": [x, weight, 1e-5],
        "add_rmsnorm": [x, other.float(), weight, 1e-5],
        "rmsnorm_backward": [x, weight, 1e-5, other],
        "swiglu": [x, other],
        "swiglu_backward": [x, other, normal(2, 3, 256)],
        "norm_gate_up": [x, weight, 1e-5, *gate, *up, normal(40), normal(40)],
        "linear": [x, w],
        "linear_backward_input": [dy, w],
        "linear_backward_weight": [dy, x],
        "backward_silu": [dy, w, x, other],
        "backward_adamw": [dy, x, *state()],
        "adamw": [w.float(), *state()],
        "gradient_norm": [[w.float(), x.float()], 1.0],
        "saxpy": [0.5, x.float(), other.float()],
        "sgemm": [w.float(), w.float().T.contiguous()],
        "dgemm": [w.double(), w.double().T.contiguous()],
    }
    return {name: (getattr(ops, name), values) for name, values in arguments.items()}


OPS = list(every_call("cpu"))


def mapped(change, arguments):
    return torch.utils._pytree.tree_map_only(torch.Tensor, change, arguments)


def outcome(op, arguments):
    """What it returns, and its arguments afterwards."""
    leaves = torch.utils._pytree.tree_leaves([op(*arguments), arguments])
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def all_same(a, b):
    return all(same_bits(*pair) for pair in zip(a, b, strict=True))


@torch.no_grad()
def logits_of(model, length=24):
    return model(tokens_on(model.device, length)).logits


def assert_near_dequantised(model, plain):
    plain = copy.deepcopy(plain).to(model.device, torch.float32)
    layers = {
        name: m
        for name, m in model.named_modules()
        if isinstance(m, t4twin.QuantLinear)
    }
    for name, layer in layers.items():
        module, w = plain.get_submodule(name), layer.dequantize(torch.float32)
        module.weight.data = w if isinstance(module, torch.nn.Linear) else w.T
    for length in (3, 24):
        ours, theirs = logits_of(model, length), logits_of(plain, length)
        assert (ours - theirs).abs().max() < 0.01 * theirs.abs().max()
    return layers


def tiny(model_type, auto=transformers.AutoModelForCausalLM, **changes):
    """An f32 model whose biases and norms are not the ones that it would be given afresh."""
    sizes = {
        "vocab_size": 100,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "initializer_range": 0.1,
        "pad_token_id": 99,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    model = auto.from_config(
        transformers.AutoConfig.for_model(model_type, **sizes | changes)
    )
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += torch.randn_like(parameter) / 8
    return model.eval()


def quantized_in(model):
    return [n for n, m in model.named_modules() if isinstance(m, t4twin.QuantLinear)]


def error_of(got, wanted):
    got, wanted = got.detach().float(), wanted.detach().float()
    return float((got - wanted).norm() / wanted.norm())


def edit_tensors(folder, change):
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def padded_batch(device, length=12):
    """Three prompts, padded on the left."""
    mask = torch.arange(length) >= torch.tensor([[0], [5], [length - 2]])
    tokens = (torch.arange(3 * length).view(3, -1) * 7 % 90 + 3).masked_fill(~mask, 99)
    return {"input_ids": tokens.to(device), "attention_mask": mask.long().to(device)}
