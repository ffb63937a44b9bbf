"""Mixtures of experts: loading, saving, decoding and training."""

import copy
import pickle
import re

import accelerate
import numpy as np
import peft
import pytest
import torch
import transformers
from helpers import (
    T4,
    edit_config,
    edit_tensors,
    error_of,
    experts_of,
    logits_of,
    padded_batch,
    run,
    same_bits,
    tiny,
    tokens_on,
)
from safetensors.torch import load_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import t4twin
from t4twin import InputError, decoder, mixture, ops
from t4twin.stacks import Stack, is_stacked
from t4twin.storage import stack_to_tensor

SIZES = {"num_experts_per_tok": 2, "head_dim": 64, "num_key_value_heads": 1}
FAMILIES = {
    "mixtral": {"num_local_experts": 4, "sliding_window": 9, "intermediate_size": 96},
    "qwen3_moe": {"num_experts": 5, "moe_intermediate_size": 32},
    "gpt_oss": {"num_local_experts": 4, "sliding_window": 5, "swiglu_limit": 1.0},
}
EXPERTS = "model.layers.0.mlp.experts"
each_family = pytest.mark.parametrize("family", FAMILIES)


def plain_of(family, **changes):
    model = tiny(family, **SIZES | FAMILIES[family] | changes)
    for name, parameter in model.named_parameters():
        if name.endswith("proj_bias"):
            parameter.data.normal_(0, 0.3)
    return model


def model_of(family, dtype=torch.float32, device="cpu", **changes):
    return t4twin.quantize(plain_of(family, **changes).to(device, dtype), "u4", 32)


def stacks_in(model):
    return {name: p for name, p in model.named_parameters() if is_stacked(p)}


def dense_copy(model):
    """transformers' own loop over the experts, in f32."""
    plain = copy.deepcopy(model).dequantize(torch.float32)
    plain.set_experts_implementation("eager")
    return plain


def assert_follows(model, plain, limit=0.005):
    for length in (1, 24):
        assert error_of(logits_of(model, length), logits_of(plain, length)) < limit


def assert_reloads(model, folder):
    model.save_pretrained(folder)
    again, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, device_map=model.device, output_loading_info=True
    )
    assert not any(report.values()) and list(stacks_in(again)) == list(stacks_in(model))
    assert same_bits(logits_of(again), logits_of(model))


def quantize_folder(folder, *options):
    run(T4, "quantize", folder / "plain", "-o", folder / "small", "--format", *options)
    return folder / "small"


@pytest.mark.filterwarnings("error:t4twin leaves")
@each_family
def test_experts_are_quantised_as_they_load_and_reload(tmp_path, family, device):
    (plain := plain_of(family)).save_pretrained(tmp_path / "plain")
    model = t4twin.from_pretrained(tmp_path / "plain", "u8", device=device)
    assert len(stacks_in(model)) == 2
    for name, stack in stacks_in(model).items():
        assert error_of(stack.dequantize().cpu(), plain.get_parameter(name)) < 0.01
        assert same_bits(stack[2].clone(), stack.dequantize()[2])
    assert model.get_memory_footprint() < 0.7 * plain.get_memory_footprint()
    assert_follows(model, dense_copy(model))
    assert_reloads(model, tmp_path / "saved")
    in_place = t4twin.quantize(plain.to(device), "u8")
    assert same_bits(logits_of(in_place), logits_of(model))


@pytest.mark.parametrize(
    "family, options",
    [
        ("mixtral", "u4 --group-size 32"),
        ("qwen3_moe", "fp8"),
        ("qwen3_moe", "fp8 --group-size -1"),
        ("mixtral", "nf4 --nested"),
        ("mixtral", "nf4 --only experts,gate"),
        ("gpt_oss", "s4 --only *_proj,router"),
        ("gpt_oss", "nf4 --nested"),
    ],
)
def test_a_checkpoint_of_quantised_experts_loads(tmp_path, family, options, device):
    (plain := plain_of(family)).save_pretrained(tmp_path / "plain")
    folder = quantize_folder(tmp_path, *options.split())
    model, report = t4twin.from_pretrained(
        folder, device=device, output_loading_info=True
    )
    assert not any(report.values()) and len(stacks_in(model)) == 2
    for name, stack in stacks_in(model).items():
        assert error_of(stack.dequantize().cpu(), plain.get_parameter(name)) < 0.15
    for name, parameter in model.named_parameters():
        if name.endswith(("gate.weight", "router.weight", "bias")):
            assert error_of(parameter.cpu(), plain.get_parameter(name)) < 0.15
    assert_follows(model, dense_copy(model))
    assert_reloads(model, tmp_path / "saved")


def test_each_expert_may_have_its_own_order_and_gate_and_up_theirs(tmp_path, device):
    def shuffle(tensors):
        for name in [name for name in tensors if name.endswith(".g_idx")]:
            tensors[name] = tensors[name][torch.randperm(len(tensors[name]))]

    plain_of("mixtral").save_pretrained(tmp_path / "plain")
    edit_tensors(folder := quantize_folder(tmp_path, "u4", "--group-size", 32), shuffle)
    for file in folder.glob("*config.json"):
        file.write_text(re.sub('("desc_act": *)false', r"\1true", file.read_text()))
    model = t4twin.from_pretrained(folder, device=device)
    stack = model.get_parameter(f"{EXPERTS}.gate_up_proj")
    up = t4twin.Checkpoint(folder).load("model.layers.0.block_sparse_moe.experts.3.w3")
    assert len(stack.matrix.parts) == 2
    assert np.array_equal(stack[3, 96:].cpu().numpy(), t4twin.arrays.dequant(up, "f32"))
    assert_follows(model, dense_copy(model))
    assert_reloads(model, tmp_path / "saved")


def test_gpt_oss_loads_from_its_mxfp4_blocks(tmp_path, device):
    plain = plain_of("gpt_oss")

    def replace_experts(tensors):
        for name in (f"{EXPERTS}.gate_up_proj", f"{EXPERTS}.down_proj"):
            count, k, n = tensors.pop(name).shape
            blocks = torch.randint(256, (count, n, k // 32, 16), dtype=torch.uint8)
            scales = blocks[..., 0] % 3 + 121
            tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
            values = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
            plain.get_parameter(name).data = values

    plain.save_pretrained(tmp_path)
    edit_tensors(tmp_path, replace_experts)
    edit_config(tmp_path, quantization_config={"quant_method": "mxfp4"})
    model, report = t4twin.from_pretrained(
        tmp_path, device=device, output_loading_info=True
    )
    assert not any(report.values()) and len(stacks_in(model)) == 2
    assert_follows(model, plain.to(device))
    assert_reloads(model, tmp_path / "saved")


def test_a_missing_or_misshapen_expert_is_refused(tmp_path):
    def drop(tensors):
        for name in [name for name in tensors if ".experts.2.up_proj" in name]:
            del tensors[name]

    def renumber(tensors):
        for name in [name for name in tensors if ".experts.4.down_proj" in name]:
            tensors[name.replace(".4.", ".5.")] = tensors.pop(name)

    plain_of("qwen3_moe").save_pretrained(tmp_path / "plain")
    folder = quantize_folder(tmp_path, "u4")
    for change, text in (
        (drop, "lacks a quantised up_proj for expert 2"),
        (renumber, "no place for .*experts.5.down_proj .* 5 experts of 64 x 32"),
    ):
        edit_tensors(folder, change)
        with pytest.raises(InputError, match=text):
            t4twin.from_pretrained(folder, device="cpu")


def test_experts_are_never_left_dense_in_silence(tmp_path, recwarn):
    (plain := plain_of("gpt_oss")).save_pretrained(tmp_path / "plain")
    with pytest.warns(UserWarning, match=f"has not quantised {EXPERTS}"):
        t4twin.from_pretrained(quantize_folder(tmp_path, "u8", "--keep", "experts"))
    model = t4twin.from_pretrained(tmp_path / "plain", "u8", keep="experts")
    assert not stacks_in(model) and not any("dense" in str(w) for w in recwarn)
    assert len(stacks_in(t4twin.quantize(plain, "u8", keep="self_attn"))) == 2
    other = tiny("llama4_text", num_local_experts=2, intermediate_size_mlp=32)
    with pytest.raises(InputError, match="experts is a Llama4TextExperts.*`keep`"):
        t4twin.quantize(other, "u8")


@pytest.mark.parametrize(
    "family, changes",
    [
        ("qwen2_moe", {"num_experts": 6, "hidden_act": "gelu"}),
        ("nemotron_h", {"layers_block_type": ["moe"], "use_cache": False}),
    ],
)
def test_other_architectures_with_the_interface_work(family, changes):
    """One has shared experts and another activation, and the other no gate."""
    shared = ("shared_expert_intermediate_size", "moe_shared_expert_intermediate_size")
    sizes = dict.fromkeys(("moe_intermediate_size", *shared), 32)
    plain = tiny(family, **sizes | changes)
    model = t4twin.quantize(plain, "nf4")
    assert len(stacks_in(model)) == 2
    assert_follows(model, dense_copy(model))


@each_family
def test_decode_is_captured_and_gives_the_bits_of_single_steps(
    family, device, monkeypatch
):
    made, make = [], decoder.Step.__init__
    monkeypatch.setattr(decoder.Step, "__init__", lambda *all: made.append(make(*all)))
    model = model_of(family, torch.bfloat16, device, num_hidden_layers=2)

    def generate():
        options = {"output_logits": True, "return_dict_in_generate": True}
        result = model.generate(
            **padded_batch(device), max_new_tokens=4, min_new_tokens=4, **options
        )
        return torch.stack(result.logits)

    captured = generate()
    model.model.norm.register_forward_hook(lambda *_: None)
    assert same_bits(generate(), captured) and len(made) == 1


def test_long_inputs_go_in_runs_and_invariant_bits_stay(monkeypatch, device):
    model = model_of("gpt_oss", torch.float16, device)
    whole = logits_of(t4twin.set_batch_invariant(model))
    monkeypatch.setattr(mixture, "CHUNK", 1000)
    assert same_bits(logits_of(model), whole)
    assert same_bits(logits_of(model, 1), whole[:, :1])


def gradients_of(model):
    tokens = tokens_on(model.device)
    model(tokens, labels=tokens).loss.backward()
    return {n: p.grad for n, p in model.named_parameters() if p.grad is not None}


@each_family
def test_gradients_reach_the_input_the_router_and_the_biases(family, device):
    model = model_of(family, device=device)
    wanted, got = gradients_of(dense_copy(model)), gradients_of(model)
    assert any(name.endswith(("gate.weight", "router.weight")) for name in got)
    assert all(error_of(got[name], wanted[name]) < 0.01 for name in got)


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_lora_on_experts_never_makes_them_dense(tmp_path, monkeypatch, family, device):
    def adapted(model):
        torch.manual_seed(1)
        settings = peft.LoraConfig(
            r=2,
            target_modules="all-linear",
            target_parameters=["experts.gate_up_proj", "experts.down_proj"],
            init_lora_weights=False,
        )
        return peft.get_peft_model(model, settings)

    model = model_of(family, device=device)
    plain, model = adapted(dense_copy(model)), adapted(model)
    with monkeypatch.context() as patch:
        patch.delattr(Stack, "member")
        got, wanted = gradients_of(model), gradients_of(plain)
    assert list(got) == list(wanted) and sum(".experts." in name for name in got) == 4
    assert all(error_of(got[name], wanted[name]) < 0.01 for name in got)
    t4twin.export(model, tmp_path / "merged")
    merged = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    assert_follows(model, merged.to(device))
    with pytest.warns(UserWarning, match="becomes dense"):
        assert_follows(model.merge_and_unload(), merged)
    assert not stacks_in(model)


def test_it_copies_casts_moves_and_loads_its_state(tmp_path, device):
    model, other = (model_of("gpt_oss", torch.float16) for _ in range(2))
    other.load_state_dict(model.state_dict())
    for same in (other, pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        same = same.to(device).float().half().cpu()
        assert len(stacks_in(same)) == 2 and same_bits(
            logits_of(same), logits_of(model)
        )
    for parameter in same.parameters():
        parameter.data = parameter.data.float()
    same.save_pretrained(tmp_path)
    eager = t4twin.from_pretrained(
        tmp_path, device="cpu", experts_implementation="eager"
    )
    assert (
        len(stacks_in(eager)) == 2 and eager.config._experts_implementation == "eager"
    )
    assert_follows(eager, same)
    with pytest.warns(UserWarning, match="becomes dense"):
        other.get_parameter(f"{EXPERTS}.down_proj").requires_grad_()
    with pytest.warns(UserWarning, match="partly dense"):
        assert gradients_of(other)[f"{EXPERTS}.down_proj"].any()
    other.save_pretrained(tmp_path)
    assert f"{EXPERTS}.down_proj" in load_file(tmp_path / "model.safetensors")


def test_accelerate_dispatches_the_experts_packed():
    model = model_of("mixtral", num_hidden_layers=2)
    wanted = logits_of(model)
    accelerate.dispatch_model(model, {"": "cpu"}, force_hooks=True)
    assert len(stacks_in(model)) == 4 and same_bits(logits_of(model), wanted)


def test_it_compiles_without_a_break():
    experts = model_of("mixtral").get_submodule(EXPERTS)
    inputs = torch.randn(3, 64), torch.tensor([[0, 3]] * 3), torch.rand(3, 2)
    compiled = torch.compile(experts, fullgraph=True, backend="aot_eager")
    assert same_bits(compiled(*inputs), experts(*inputs))


def test_bad_calls_are_refused_and_bad_choices_give_zeros():
    experts, x = experts_of("u4"), torch.ones(2, 256)
    with pytest.warns(RuntimeWarning, match="an expert that there is not"):
        y = t4twin.arrays.grouped_matmul(x.numpy(), experts, np.array([[3], [1]]))
    assert not y[0].any() and y[1].all()
    stack = stack_to_tensor(experts, x.device)[:2]
    choices = torch.zeros(2, 1, dtype=torch.int64)
    for call, text in [
        (lambda: ops.grouped_matmul(x, *stack, choices.int()), "int32, not int64"),
        (lambda: ops.grouped_matmul(x[:1], *stack, choices), r"not \(2, 256\)"),
        (lambda: ops.grouped_matmul(x, *stack, choices, scores=x[:, :1]), "a sum"),
        (lambda: stack_to_tensor(experts + experts_of("s4"), x.device), "expert 3"),
    ]:
        with pytest.raises(InputError, match=text):
            call()
