"""What 8-bit activations cost a model: its perplexity, and each layer's error on its real inputs.

Usage: python3 tools/compare_int8.py TEXT_FILE [--model NAME] [--chunks N] [--formats u4 s8]
"""

import argparse
import statistics
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoTokenizer

import t4twin

CONTEXT = 512


def layer_errors(model: Any, tokens: Tensor) -> dict[str, list[float]]:
    """Each product's distance from float64's, over the length of that: the median of its rows."""
    errors: dict[str, list[float]] = {"exact": [], "int8": []}

    def compare(layer: Any, inputs: tuple[Tensor], _: Any) -> None:
        x, w = inputs[0][0], layer.weight
        wanted = x.double() @ layer.dequantize(torch.float32).double().T
        for kind, found in errors.items():
            y = t4twin.ops.matmul(x, w.packed, w.note, torch.float32, activations=kind)
            rows = (y - wanted).norm(dim=1) / wanted.norm(dim=1)
            found.append(float(rows.median()))

    layers = [m for m in model.modules() if isinstance(m, t4twin.QuantLinear)]
    hooks = [layer.register_forward_hook(compare) for layer in layers]
    model(tokens[None], logits_to_keep=1)
    for hook in hooks:
        hook.remove()
    return errors


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--chunks", type=int, default=4, help=f"of {CONTEXT} tokens")
    parser.add_argument("--formats", nargs="+", default=["u4", "s8"])
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    tokens = tokenizer(args.text.read_text(), return_tensors="pt").input_ids[0]
    chunks = tokens.split(CONTEXT)[: args.chunks]
    print("format | activations | perplexity | a layer's error: median, worst")
    for format in args.formats:
        model = t4twin.from_pretrained(
            args.model, format, group_size=128, dtype=torch.float16
        )
        given = [chunk.to(model.device) for chunk in chunks]
        for kind, errors in layer_errors(model, given[0][:64]).items():
            t4twin.set_activations(model, kind)
            losses = [model(each[None], labels=each[None]).loss for each in given]
            print(
                f"{format} | {kind} | {torch.stack(losses).mean().exp():.3f} | "
                f"{statistics.median(errors):.1e}, {max(errors):.1e}",
                flush=True,
            )


if __name__ == "__main__":
    main()
