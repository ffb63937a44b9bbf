"""Quantises a model, lets it answer, and compares its perplexity with the same weights in PyTorch.

Usage: python3 examples/generate.py [FORMAT [GROUP_SIZE]]
"""

import sys
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import t4twin

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (
    "A graphics card multiplies many numbers at the same time, but it can only do so as fast as its "
    "memory delivers them. When a language model writes one word after another, every weight must be "
    "read for each word. Storing a weight in four bits instead of sixteen therefore makes the model "
    "faster as well as smaller, and the answers usually change very little."
)

format = sys.argv[1] if sys.argv[1:] else "nf4"
group_size = int(sys.argv[2]) if sys.argv[2:] else 0
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = t4twin.from_pretrained(NAME, format, group_size=group_size)

question = [{"role": "user", "content": "What is the capital of France?"}]
prompt = tokenizer.apply_chat_template(
    question, add_generation_prompt=True, return_dict=True, return_tensors="pt"
).to(model.device)
answer = model.generate(**prompt, max_new_tokens=8, do_sample=False)
print(
    tokenizer.decode(
        answer[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True
    )
)


def perplexity(of: Any) -> float:
    tokens = tokenizer(TEXT, return_tensors="pt").input_ids.to(of.device)
    with torch.no_grad():
        return float(of(tokens, labels=tokens).loss.exp())


plain = AutoModelForCausalLM.from_pretrained(NAME).to(model.device, torch.float32)
for name, layer in model.named_modules():
    if isinstance(layer, t4twin.QuantLinear):
        plain.get_submodule(name).weight.data = layer.dequantize(torch.float32)
print(
    f"perplexity {perplexity(model):.3f}; dequantised into PyTorch {perplexity(plain):.3f}"
)
