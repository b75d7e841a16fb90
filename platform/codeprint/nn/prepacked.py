"""Layers for scoring in bf16 on an x86 CPU, with weights cast and laid out for oneDNN in advance.

`torch.compile` picks the same kernels for frozen weights. Calling them directly needs no compiler.
"""

import copy
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from codeprint.nn.layers import BertLayer

KERNELS: Any = torch.ops.mkldnn
TYPICAL_TOKENS = 1024  # oneDNN lays a weight out for inputs of about this many rows.


def can_prepack(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether prepacked layers work here and are faster. In fp32 they are slower."""
    return device.type == "cpu" and dtype == torch.bfloat16 and _kernels_work()


@cache
def _kernels_work() -> bool:
    """The kernels are private to torch, so they are tried on a tiny layer before they are trusted.

    If a later torch drops or changes them, scoring uses the original layers.
    """
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    original = nn.Linear(8, 8, device="meta")  # Initialising it would draw random numbers.
    original.weight = nn.Parameter(torch.linspace(-1, 1, 64).view(8, 8))
    original.bias = nn.Parameter(torch.linspace(-1, 1, 8))
    rows = torch.eye(8)
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            found = PrepackedLinear(original, torch.bfloat16, gelu=True)(rows)
            return torch.allclose(found.float(), nn.functional.gelu(original(rows)), atol=0.05)
    except (AttributeError, RuntimeError, TypeError):
        return False


class PrepackedLinear(nn.Module):
    def __init__(
        self,
        original: nn.Linear,
        dtype: torch.dtype,
        rows: slice = slice(None),
        *,
        gelu: bool = False,
    ) -> None:
        super().__init__()
        self.dtype = dtype
        self.activation: tuple[Any, ...] = ("gelu", [], "none") if gelu else ("none", [], "")
        weight = original.weight.detach()[rows].to(dtype)
        self.weight = KERNELS._reorder_linear_weight(weight, TYPICAL_TOKENS)
        self.bias = None if original.bias is None else original.bias.detach()[rows].to(dtype)

    def forward(self, x: Tensor) -> Tensor:
        return KERNELS._linear_pointwise(x.to(self.dtype), self.weight, self.bias, *self.activation)


class GatedMlp(nn.Module):
    """ModernBERT's MLP. The first half of `Wi` goes through GELU, and the second half gates it."""

    def __init__(self, original: Any, dtype: torch.dtype) -> None:
        super().__init__()
        half = original.Wo.in_features
        self.up = PrepackedLinear(original.Wi, dtype, slice(half), gelu=True)
        self.gate = PrepackedLinear(original.Wi, dtype, slice(half, None))
        self.down = PrepackedLinear(original.Wo, dtype)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.up.dtype)
        return self.down(self.up(x).mul_(self.gate(x)))


def prepack(layer: Any, config: Any, dtype: torch.dtype) -> Any:
    """A copy of `layer` in which every linear module is prepacked."""
    not_copied = {id(weight): weight for weight in layer.parameters()}
    layer = copy.deepcopy(layer, not_copied)
    if isinstance(layer, BertLayer):
        if config.hidden_act == "gelu":
            layer.up = PrepackedLinear(layer.up.dense, dtype, gelu=True)
    elif config.hidden_activation == "gelu":
        layer.mlp = GatedMlp(layer.mlp, dtype)
    for name, module in list(layer.named_modules()):
        if isinstance(module, nn.Linear):
            layer.set_submodule(name, PrepackedLinear(module, dtype))
    return layer.eval()
