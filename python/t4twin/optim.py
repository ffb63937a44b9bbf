"""AdamW for f16 training, with loss scaling, on the fused or the unfused kernels."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from . import ops
from .native import InputError

SKIPPED = 16
LARGEST_SCALE = 2.0**24
UNSCALED = "call the optimiser's backward(loss), which scales it, not loss.backward()"


class _SteppingLinear(torch.autograd.Function):
    """Its backward pass updates the weight, and leaves it no gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, master: Tensor, optimiser: "AdamW") -> Tensor:
        half = x.to(torch.float16)
        ctx.save_for_backward(half)
        ctx.master, ctx.optimiser, ctx.dtype = master, optimiser, x.dtype
        wide = torch.float16 if x.dtype == torch.float16 else torch.float32
        return ops.linear(half, optimiser._half_of(master), wide).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, None, None]:
        dy, dx = dy.to(torch.float16), None
        if ctx.needs_input_grad[0]:
            wide = torch.float16 if ctx.dtype == torch.float16 else torch.float32
            dx = ops.linear_backward_input(
                dy, ctx.optimiser._half_of(ctx.master), wide
            ).to(ctx.dtype)
        ctx.optimiser._step_fused(ctx.master, dy, ctx.saved_tensors[0])
        return dx, None, None


# Its backward pass changes the optimiser, which a compiled graph cannot hold.
@torch.compiler.disable
def _stepping_forward(
    owner: "weakref.ref[AdamW]", module: nn.Linear, x: Tensor
) -> Tensor:
    optimiser = owner()
    if (
        optimiser is None
        or not torch.is_grad_enabled()
        or not module.weight.requires_grad
        or module.weight not in optimiser._halves
    ):
        return nn.functional.linear(
            x.to(module.weight.dtype), module.weight, module.bias
        ).to(x.dtype)
    y = _SteppingLinear.apply(x, module.weight, optimiser)
    return y if module.bias is None else y + module.bias.to(y.dtype)


class AdamW(torch.optim.Optimizer):
    """torch.optim.AdamW for a model's trainable parameters, which must be f32 and on one device.

    Call `backward(loss)`, then `step()`, which also clears the gradients. Neither waits for the GPU.

    With `fused`, each linear layer takes its step during the backward pass, in f16, and stores no
    gradient. There is then no accumulation and no clipping, and an overflow skips only the layers
    that it reaches. Without it, an overflow skips the whole step.

    The loss scale halves after an overflow, and doubles after `growth_interval` steps without one.
    `lr` may be an f32 tensor on the device, so that a replayed CUDA graph sees it change.
    """

    def __init__(
        self,
        model: nn.Module,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        *,
        fused: bool = True,
        max_norm: float = 0.0,
        loss_scale: float = 2.0**10,
        growth_interval: int = 2000,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise InputError(
                "give the model, not its parameters: the fused step takes over its linear layers"
            )
        if fused and max_norm:
            raise InputError("clipping by the global norm needs fused=False")
        if not 0 < loss_scale <= LARGEST_SCALE or growth_interval < 1:
            raise InputError(
                "the loss scale must be above 0 and at most 2^24, and the growth interval at least 1"
            )
        trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        for name, parameter in trained.items():
            if parameter.dtype != torch.float32:
                raise InputError(
                    f"{name} is trainable and {parameter.dtype}; make it float32, or freeze it"
                )
        super().__init__(
            trained.values(),
            {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay},
        )
        device = self.param_groups[0]["params"][0].device
        self.max_norm, self.growth_interval = max_norm, growth_interval
        self.loss_scale = torch.tensor(float(loss_scale), device=device)
        self.skipped_steps, self._good_steps, self._flags = (
            torch.zeros((), dtype=torch.int32, device=device) for _ in range(3)
        )
        self.gradient_norm: Tensor | None = None  # of the last step's stored gradients
        self._halves: dict[Tensor, tuple[Tensor, int]] = {}
        self._stepped: set[Tensor] = set()
        self._is_in_backward = self._has_scaled = False
        for parameter in trained.values():
            self.state[parameter] = {
                "step": torch.zeros((), dtype=torch.int32, device=device),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }
        owners = [id(p) for _, p in model.named_parameters(remove_duplicate=False)]
        for module in model.modules():
            if getattr(module.forward, "func", None) is _stepping_forward:
                del module.forward  # an earlier optimiser's
            # A tied weight has gradients from elsewhere too.
            if (
                fused
                and type(module) is nn.Linear
                and module.weight.requires_grad
                and owners.count(id(module.weight)) == 1
            ):
                self._halves[module.weight] = (
                    module.weight.detach().half(),
                    module.weight._version,
                )
                module.forward = functools.partial(
                    _stepping_forward, weakref.ref(self), module
                )

    def _half_of(self, master: Tensor) -> Tensor:
        half, version = self._halves[master]
        if version != master._version:
            self._halves[master] = half.copy_(master.detach()), master._version
        return half

    def _step_arguments(
        self, parameter: Tensor, half: Tensor | None
    ) -> tuple[Any, ...]:
        group = next(
            group
            for group in self.param_groups
            if group is self.param_groups[-1]
            or any(p is parameter for p in group["params"])
        )
        state, lr = self.state[parameter], group["lr"]
        rate, factor = (1.0, lr) if isinstance(lr, Tensor) else (lr, None)
        numbers = [rate, *group["betas"], group["eps"], group["weight_decay"]]
        return (
            parameter.detach(),
            state["exp_avg"],
            state["exp_avg_sq"],
            half,
            state["step"],
            self._flags,
            numbers,
            factor,
            self.loss_scale,
        )

    def _step_fused(self, master: Tensor, dy: Tensor, x: Tensor) -> None:
        if not self._is_in_backward:
            raise InputError(UNSCALED)
        if master in self._stepped:
            raise InputError(
                "a layer got a second gradient before step(): accumulating, or using a layer twice, needs fused=False"
            )
        self._stepped.add(master)
        half = self._half_of(master)
        ops.backward_adamw(dy, x, *self._step_arguments(master, half))
        self._halves[master] = half, master._version

    def backward(self, loss: Tensor) -> None:
        self._is_in_backward = self._has_scaled = True
        try:
            (loss.float() * self.loss_scale).backward()
        finally:
            self._is_in_backward = False

    def step(self, closure: Callable[[], Any] | None = None) -> None:
        if closure is not None:
            raise InputError("closures are not supported")
        with torch.no_grad():
            stored = [
                p
                for group in self.param_groups
                for p in group["params"]
                if p.grad is not None
            ]
            if stored and not self._has_scaled:
                raise InputError(UNSCALED)
            if stored:
                self.gradient_norm, clip = ops.gradient_norm(
                    [p.grad for p in stored], self.max_norm, self.loss_scale
                )
            for parameter in stored:
                ops.adamw(parameter.grad, *self._step_arguments(parameter, None), clip)
            self._update_scale()
        self._stepped.clear()
        self._has_scaled = False
        self.zero_grad()

    def _update_scale(self) -> None:
        overflowed = (self._flags & SKIPPED) != 0
        self.skipped_steps += overflowed
        self._good_steps.add_(1).mul_(~overflowed)
        grows = self._good_steps >= self.growth_interval
        self.loss_scale.mul_(1 + grows - 0.5 * overflowed).clamp_(
            1 / LARGEST_SCALE, LARGEST_SCALE
        )
        self._good_steps.mul_(~grows)
        self._flags.zero_()

    def _scaler(self) -> dict[str, Tensor]:
        return {
            "loss_scale": self.loss_scale,
            "good_steps": self._good_steps,
            "skipped_steps": self.skipped_steps,
        }

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "t4twin": {"version": 1, **self._scaler()}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """It also takes the state of a torch.optim.AdamW."""
        scaler = state_dict.get("t4twin", {"version": 1, **self._scaler()})
        if scaler["version"] != 1:
            raise InputError(
                f"the state has format version {scaler['version']}, and this release reads 1"
            )
        fresh = dict(self.state)
        super().load_state_dict(
            {key: state_dict[key] for key in ("state", "param_groups")}
        )
        for parameter, own in fresh.items():
            loaded = self.state[parameter]
            self.state[parameter] = {
                key: tensor.copy_(loaded[key]) if loaded else tensor.zero_()
                for key, tensor in own.items()
            }
        for name, tensor in self._scaler().items():
            tensor.copy_(scaler[name])
