"""Times a model on the twins beside PyTorch's f32, in one thread's CPU time.

Usage: OMP_NUM_THREADS=1 python3 tools/bench_twins.py [--model NAME] [--prompt 128] [FORMAT...]

The variants take turns, so that a busy machine slows them alike.
"""

import argparse
import statistics
import time
from typing import Any

import torch
import transformers

import t4twin


def timed(model: Any, tokens: torch.Tensor, cache: Any) -> float:
    start = time.process_time()
    model(input_ids=tokens, cache=cache)
    return 1e3 * (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=["u4", "nf4"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", type=int, default=128)
    options = parser.parse_args()
    plain = transformers.AutoModelForCausalLM.from_pretrained
    variants = {"PyTorch f32": (plain(options.model, dtype=torch.float32), False)}
    for format in options.formats:
        model = t4twin.from_pretrained(options.model, format, device="cpu")
        variants |= {format: (model, False), f"{format}, invariant": (model, True)}
    prompt = torch.arange(100, 100 + options.prompt)[None]
    caches = {name: transformers.DynamicCache() for name in variants}
    times: dict[str, list[float]] = {name: [] for name in variants}
    with torch.no_grad():
        for model, _ in variants.values():
            timed(model, prompt[:, :1], None)
        for tokens in (prompt, *prompt.split(1, 1)[:15]):
            for name, (model, is_invariant) in variants.items():
                t4twin.set_batch_invariant(model, is_invariant)
                times[name].append(timed(model, tokens, caches[name]))
    figures = {name: (t[0], statistics.median(t[1:])) for name, t in times.items()}
    first = figures["PyTorch f32"]
    for name, (prefill, token) in figures.items():
        print(
            f"{name:16} prefill {prefill:6.0f} ms ({prefill / first[0]:.1f} times), "
            f"a token {token:5.1f} ms ({token / first[1]:.1f} times)"
        )


if __name__ == "__main__":
    main()
