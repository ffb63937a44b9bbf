"""The documented examples, on a real model."""

import re
import sys

import huggingface_hub
import pytest
from helpers import ROOT, run


@pytest.fixture(scope="module", autouse=True)
def model_is_at_hand():
    try:
        huggingface_hub.hf_hub_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors"
        )
    except OSError:
        pytest.skip("SmolLM2-135M-Instruct cannot be downloaded")


def figures_in(text):
    return [float(figure) for figure in re.findall(r"\d+\.\d{3}", text)]


@pytest.mark.parametrize("options", ["nf4", "u4 64"])
def test_it_answers_sensibly_and_keeps_its_perplexity(options):
    printed = run(sys.executable, ROOT / "examples/generate.py", *options.split())
    ours, plain = figures_in(printed)
    assert "Paris" in printed
    assert ours == pytest.approx(plain, rel=0.01) and ours < 100


def test_qlora_lowers_the_loss():
    losses = figures_in(run(sys.executable, ROOT / "examples/qlora.py"))
    assert len(losses) == 4 and losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0] - 0.3
