"""A few QLoRA steps: PEFT's adapters over frozen NF4 layers, with the fused backward and AdamW."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoTokenizer

import t4twin

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
torch.manual_seed(0)
model = get_peft_model(
    t4twin.from_pretrained(NAME, "nf4"), LoraConfig(r=8, target_modules="all-linear")
).train()
text = (
    "The lighthouse keeper's cat is called Turing, and she counts the waves in fours."
)
tokens = AutoTokenizer.from_pretrained(NAME)(text, return_tensors="pt").input_ids.to(
    model.device
)

optimiser = t4twin.AdamW(model, lr=1e-3)
for step in range(4):
    loss = model(input_ids=tokens, labels=tokens).loss
    optimiser.backward(loss)
    optimiser.step()
    print(f"step {step}: loss {loss.item():.3f}")
