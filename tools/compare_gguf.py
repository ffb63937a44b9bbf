"""Perplexity and first tokens of GGUF files, by t4twin and by llama.cpp.

    python3 tools/compare_gguf.py --text LICENSE MODEL.gguf...

llama-perplexity, llama-tokenize and llama-completion must be on the PATH.
"""

import argparse
import json
import math
import re
import subprocess
from pathlib import Path
from typing import Any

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


def tokens_alike(model: Any, tokenizer: Any, path: Path, prompt: str) -> int:
    """How many greedy tokens agree before the first that does not."""
    options = (
        "-p",
        prompt,
        "-n",
        NEW_TOKENS,
        "--temp",
        0,
        "-no-cnv",
        "--no-display-prompt",
    )
    theirs = llama("llama-completion", path, *options).stdout
    given = tokenizer(prompt, return_tensors="pt").to(model.device)
    made = model.generate(**given, max_new_tokens=NEW_TOKENS, do_sample=False)
    ours = made[0, given.input_ids.shape[1] :]
    return sum(
        theirs.startswith(tokenizer.decode(ours[: n + 1])) for n in range(len(ours))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--chunks", type=int, default=4)
    parser.add_argument("--dtype", default="auto")
    args = parser.parse_args()
    print(f"file | perplexity: t4twin, llama.cpp | first tokens alike, of {NEW_TOKENS}")
    for path in args.models:
        model = t4twin.from_pretrained(path, dtype=args.dtype)
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            path.parent, gguf_file=path.name
        )
        ours = perplexity(model, tokenizer, path, args.text, args.chunks)
        done = llama("llama-perplexity", path, "-f", args.text, "--chunks", args.chunks)
        theirs = float(re.findall(r"PPL = ([\d.]+)", done.stdout + done.stderr)[-1])
        alike = [tokens_alike(model, tokenizer, path, prompt) for prompt in PROMPTS]
        print(f"{path.name} | {ours:.3f}, {theirs:.3f} | {alike}", flush=True)


if __name__ == "__main__":
    main()
