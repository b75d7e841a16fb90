"""Layers for scoring in bf16 on an x86 CPU, with weights cast and laid out for oneDNN in advance.

These are the kernels that `torch.compile` picks for frozen weights, without its wait or compiler.
"""

import copy
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from codeprint.nn.layers import BertLayer

KERNELS: Any = torch.ops.mkldnn


def can_prepack(device: torch.device, dtype: torch.dtype) -> bool:
    """In fp32, the stock layers are quicker."""
    return device.type == "cpu" and dtype == torch.bfloat16 and _kernels_work()


@cache
def _kernels_work() -> bool:
    """The kernels are private to torch, so they are tried on a tiny layer before they are trusted.

    If a later torch drops or changes them, scoring uses the stock layers.
    """
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    stock = nn.Linear(8, 8, device="meta")  # Initialising it would draw random numbers.
    stock.weight = nn.Parameter(torch.linspace(-1, 1, 64).view(8, 8))
    stock.bias = nn.Parameter(torch.linspace(-1, 1, 8))
    rows = torch.eye(8)
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            found = Linear(stock, torch.bfloat16, gelu=True)(rows)
            return torch.allclose(found.float(), nn.functional.gelu(stock(rows)), atol=0.05)
    except (AttributeError, RuntimeError, TypeError):
        return False


class Linear(nn.Module):
    def __init__(
        self, stock: nn.Linear, dtype: torch.dtype, rows: slice = slice(None), *, gelu: bool = False
    ) -> None:
        super().__init__()
        self.dtype = dtype
        self.after: tuple[Any, ...] = ("gelu", [], "none") if gelu else ("none", [], "")
        self.weight = KERNELS._reorder_linear_weight(stock.weight.detach()[rows].to(dtype), 1024)
        self.bias = None if stock.bias is None else stock.bias.detach()[rows].to(dtype)

    def forward(self, x: Tensor) -> Tensor:
        return KERNELS._linear_pointwise(x.to(self.dtype), self.weight, self.bias, *self.after)


class GatedMlp(nn.Module):
    """ModernBERT's: the first half of `Wi` goes through GELU, and the second half gates it."""

    def __init__(self, stock: Any, dtype: torch.dtype) -> None:
        super().__init__()
        half = stock.Wo.in_features
        self.up = Linear(stock.Wi, dtype, slice(half), gelu=True)
        self.gate, self.down = Linear(stock.Wi, dtype, slice(half, None)), Linear(stock.Wo, dtype)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.up.dtype)
        return self.down(self.up(x).mul_(self.gate(x)))


def prepack(layer: Any, config: Any, dtype: torch.dtype) -> Any:
    layer = copy.deepcopy(layer, {id(weight): weight for weight in layer.parameters()})
    if isinstance(layer, BertLayer):
        if config.hidden_act == "gelu":
            layer.up = Linear(layer.up.dense, dtype, gelu=True)
    elif config.hidden_activation == "gelu":
        layer.mlp = GatedMlp(layer.mlp, dtype)
    for name, module in list(layer.named_modules()):
        if isinstance(module, nn.Linear):
            layer.set_submodule(name, Linear(module, dtype))
    return layer.eval()
