"""Perplexity and first tokens of GGUF files, by t4twin and by llama.cpp.

    python3 tools/compare_gguf.py --text LICENSE MODEL.gguf...

llama-perplexity, llama-tokenize and llama-completion must be on the PATH.
"""

import argparse
import json
import math
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import t4twin

CONTEXT, NEW_TOKENS = 512, 16
PROMPTS = ("The capital of France is", "def fibonacci(n):", "Water boils at")


def run(*command: Any) -> Any:
    words = list(map(str, command))
    return subprocess.run(
        words, capture_output=True, text=True, check=True, stdin=subprocess.DEVNULL
    )


def llama(program: str, model: Path, *options: Any) -> Any:
    return run(
        program, "-m", model, "-c", CONTEXT, "-t", torch.get_num_threads(), *options
    )


@torch.no_grad()
def perplexity(
    model: Any, tokenizer: Any, path: Path, text: Path, chunks: int
) -> float:
    """As llama.cpp has it: of the second half of each chunk. Its tokenizer splits some spaces its own way."""
    listed = run(
        "llama-tokenize", "-m", path, "-f", text, "--ids", "--log-disable"
    ).stdout
    tokens = torch.tensor(json.loads(listed), device=model.device)
    losses = []
    for chunk in tokens[: chunks * CONTEXT].view(chunks, CONTEXT).clone():
        if tokenizer.add_bos_token:
            chunk[0] = tokenizer.bos_token_id
        logits = model(chunk[None], logits_to_keep=CONTEXT // 2).logits[0, :-1]
        wanted = chunk[CONTEXT // 2 + 1 :]
        losses.append(torch.nn.functional.cross_entropy(logits.float(), wanted))
    return math.exp(torch.stack(losses).mean())


def greedy_tokens(path: Path, prompt: str) -> list[int]:
    """The prompt's and the new ones. Its text would not give them back, but its prompt cache has them."""
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder, "prompt-cache")
        options = "-p", prompt, "-n", NEW_TOKENS + 1, "--temp", 0, "-no-cnv"
        llama(
            "llama-completion",
            path,
            *options,
            "--prompt-cache",
            cache,
            "--prompt-cache-all",
        )
        _, _, count, *tokens = np.fromfile(cache, "<i4", CONTEXT).tolist()
    return list(tokens[:count])


@torch.no_grad()
def shortfalls(model: Any, tokenizer: Any, path: Path, prompt: str) -> list[float]:
    """For each of llama.cpp's greedy tokens, how far our logit for it lies below our largest."""
    first = len(tokenizer(prompt).input_ids)
    tokens = greedy_tokens(path, prompt)[: first + NEW_TOKENS]
    logits = model(torch.tensor([tokens[:-1]], device=model.device)).logits[0].float()
    pairs = zip(logits[first - 1 :], tokens[first:], strict=True)
    return [float(row.max() - row[token]) for row, token in pairs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--chunks", type=int, default=2)
    parser.add_argument("--dtype", default="auto")
    args = parser.parse_args()
    print("file | perplexity: t4twin, llama.cpp | tokens alike | largest gap in logits")
    for path in args.models:
        model = t4twin.from_pretrained(path, dtype=args.dtype)
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(
            path.parent, gguf_file=path.name
        )
        ours = perplexity(model, tokenizer, path, args.text, args.chunks)
        done = llama("llama-perplexity", path, "-f", args.text, "--chunks", args.chunks)
        theirs = float(re.findall(r"PPL = ([\d.]+)", done.stdout + done.stderr)[-1])
        gaps = [gap for p in PROMPTS for gap in shortfalls(model, tokenizer, path, p)]
        alike = f"{gaps.count(0)} of {len(gaps)} | {max(gaps):.2f}"
        print(f"{path.name} | {ours:.3f}, {theirs:.3f} | {alike}", flush=True)


if __name__ == "__main__":
    main()
