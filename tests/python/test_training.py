"""QLoRA through PEFT, and the optimiser."""

import copy

import peft
import pytest
import torch
from helpers import all_same, same_bits, tiny_llama, tokens_on
from torch import nn

import t4twin


def adapted(device):
    base = t4twin.quantize(tiny_llama().to(device), "nf4")
    return peft.get_peft_model(
        base, peft.LoraConfig(r=8, target_modules="all-linear")
    ).train()


def train(model, optimiser, steps):
    tokens, losses = tokens_on(model.device), []
    for _ in range(steps):
        loss = model(input_ids=tokens, labels=tokens).loss
        optimiser.backward(loss)
        optimiser.step()
        losses.append(loss.item())
    return losses


def test_both_modes_track_torchs_adamw(device):
    model, tokens, wanted = adapted(device), tokens_on(device), []
    copies = [copy.deepcopy(model) for _ in range(2)]
    theirs = torch.optim.AdamW(model.parameters(), 1e-3)
    for _ in range(6):
        loss = model(input_ids=tokens, labels=tokens).loss
        (loss * 1024).backward()
        for p in model.parameters():
            p.grad = None if p.grad is None else p.grad / 1024
        theirs.step()
        theirs.zero_grad()
        wanted.append(loss.item())
    assert wanted[-1] < wanted[0] - 0.1
    for fused, other in zip((True, False), copies, strict=True):
        assert train(other, t4twin.AdamW(other, 1e-3, fused=fused), 6) == pytest.approx(
            wanted, abs=0.005
        )


def test_checkpointing_changes_no_bit_and_adapters_reload(tmp_path, device):
    model = adapted(device)
    other, base = copy.deepcopy(model), copy.deepcopy(model).unload()
    other.gradient_checkpointing_enable({"use_reentrant": False})
    assert train(model, t4twin.AdamW(model), 3) == train(other, t4twin.AdamW(other), 3)
    model.save_pretrained(tmp_path)
    with torch.no_grad():
        assert same_bits(
            *(
                m.eval()(tokens_on(device, 2)).logits
                for m in (model, peft.PeftModel.from_pretrained(base, tmp_path))
            )
        )


def network(device):
    return nn.Sequential(nn.Linear(16, 24), nn.Tanh(), nn.Linear(24, 8, bias=False)).to(
        device
    )


def take_step(model, optimiser, size=1.0):
    x = torch.arange(64.0, device=model[0].weight.device).view(4, 16).sin()
    optimiser.backward(size * model(x).square().mean())
    has_gradient = [p.grad is not None for p in model.parameters()]
    optimiser.step()
    return has_gradient


@pytest.mark.parametrize("fused", [True, False])
def test_an_overflow_skips_the_step_and_the_scale_follows(fused, device):
    model = network(device)
    optimiser = t4twin.AdamW(model, fused=fused, loss_scale=8, growth_interval=2)
    before = copy.deepcopy(model)
    take_step(model, optimiser, torch.inf)
    assert all_same(model.parameters(), before.parameters())
    assert (optimiser.loss_scale.item(), optimiser.skipped_steps.item()) == (4, 1)
    for _ in range(2):
        assert take_step(model, optimiser) == [not fused, True, not fused]
    assert optimiser.loss_scale.item() == 8
    assert [optimiser.state[p]["step"].item() for p in model.parameters()] == [2] * 3


def test_a_resumed_run_has_the_same_bits(device):
    model, resumed = network(device), network(device)
    optimiser, other = t4twin.AdamW(model, loss_scale=32), t4twin.AdamW(resumed)
    schedule = torch.optim.lr_scheduler.StepLR(optimiser, 1)
    take_step(model, optimiser)
    schedule.step()
    resumed.load_state_dict(model.state_dict())
    other.load_state_dict(copy.deepcopy(optimiser.state_dict()))
    take_step(model, optimiser)
    take_step(resumed, other)
    assert all_same(model.parameters(), resumed.parameters())
    assert other.param_groups[0]["lr"] == pytest.approx(1e-4)


@pytest.mark.parametrize("fused", [True, False])
def test_a_compiled_model_trains_to_the_same_bits(fused):
    model = network("cpu")
    compiled = copy.deepcopy(model)
    compiled.compile(backend="aot_eager")
    for each in (model, compiled):
        take_step(each, t4twin.AdamW(each, fused=fused))
    assert all_same(model.parameters(), compiled.parameters())


def test_the_unfused_mode_accumulates_and_clips(device):
    model = network(device)
    plain, x = copy.deepcopy(model), torch.randn(4, 16, device=device)
    optimiser = t4twin.AdamW(model, fused=False, max_norm=0.1)
    for _ in range(2):
        optimiser.backward(model(x).sum())
        plain(x).sum().backward()
    optimiser.step()
    assert optimiser.gradient_norm.item() == pytest.approx(
        nn.utils.clip_grad_norm_(plain.parameters(), 0.1).item()
    )
    torch.testing.assert_close(
        optimiser.state[model[0].weight]["exp_avg"],
        plain[0].weight.grad / 10,
        rtol=1e-5,
        atol=1e-9,
    )


def test_what_the_fused_mode_cannot_do_is_refused():
    model, x = network("cpu"), torch.randn(4, 16)
    with pytest.raises(t4twin.InputError, match="clipping .* needs fused=False"):
        t4twin.AdamW(model, max_norm=1)
    with pytest.raises(
        t4twin.InputError, match="0.weight is trainable and torch.float16"
    ):
        t4twin.AdamW(copy.deepcopy(model).half())
    optimiser = t4twin.AdamW(model)
    with pytest.raises(t4twin.InputError, match="not loss.backward"):
        model(x).sum().backward()
    optimiser.backward(model(x).sum())
    with pytest.raises(t4twin.InputError, match="accumulating"):
        optimiser.backward(model(x).sum())
