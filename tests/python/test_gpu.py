"""Streams, graphs and devices."""

import sys

import pytest
import torch
from helpers import (
    FORMATS,
    ROOT,
    all_same,
    every_call,
    layer_of,
    mapped,
    outcome,
    run,
    same_bits,
)

import t4twin
from t4twin import ops

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available(), reason="PyTorch sees no GPU"
)


@pytest.mark.parametrize("format", FORMATS)
def test_a_gpu_has_the_twins_bits(format):
    arch = {7: "turing", 8: "ampere", 9: "hopper"}.get(
        torch.cuda.get_device_capability()[0]
    )
    if not arch:
        pytest.skip("this GPU's tensor-core arithmetic is not known")
    layer, x = layer_of(format, "cuda"), torch.randn(70, 256).half()
    assert same_bits(
        layer(x.cuda()),
        torch.from_numpy(t4twin.arrays.matmul(x.numpy(), layer.weights(), arch=arch)),
    )


def test_mixed_devices_are_refused():
    x = torch.zeros(2, 256)
    for call in (
        lambda: layer_of("u4", "cuda")(x),
        lambda: layer_of("u4", "cpu")(x.cuda()),
        lambda: ops.swiglu(x, x.cuda()),
    ):
        with pytest.raises(t4twin.InputError, match="must be on one device"):
            call()


def capture_first_calls():
    x, graph = torch.randn(4, 256, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = ops.rmsnorm(x, None, 1e-5)
    graph.replay()
    assert same_bits(y, ops.rmsnorm(x.cpu(), None, 1e-5))
    for name, (op, arguments) in every_call("cuda").items():
        graph, copies = torch.cuda.CUDAGraph(), mapped(torch.clone, arguments)
        with torch.cuda.graph(graph):
            captured = outcome(op, copies)
        graph.replay()
        assert all_same(captured, outcome(op, mapped(torch.clone, arguments))), name


def test_the_very_first_call_can_be_captured():
    run(
        sys.executable,
        "-c",
        "import test_gpu; test_gpu.capture_first_calls()",
        cwd=ROOT / "tests/python",
    )


def test_two_streams_run_at_once():
    layer = layer_of("u4", "cuda", 512, 8192)  # split over K, so it uses counters
    inputs = [torch.randn(64, 8192, device="cuda").half() for _ in range(2)]
    wanted, streams, got = (
        [layer(x) for x in inputs],
        [torch.cuda.Stream() for _ in inputs],
        [],
    )
    torch.cuda.synchronize()
    for i in range(100):
        with torch.cuda.stream(streams[i % 2]):
            if i < 2:
                torch.cuda._sleep(10**8)  # so that both queues fill first
            got.append(layer(inputs[i % 2]))
    torch.cuda.synchronize()
    assert all_same(got, wanted * 50)


def test_inductors_cuda_graphs_take_the_ops():
    layer, x = (
        layer_of("u4", "cuda", 512, 8192),
        torch.randn(64, 8192, device="cuda").half(),
    )
    compiled = torch.compile(layer, mode="reduce-overhead", fullgraph=True)
    assert all(same_bits(compiled(x), layer(x)) for _ in range(4))
