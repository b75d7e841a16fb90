"""The device, and the precision that suits it."""

from dataclasses import dataclass

import torch

from codeprint.config import Resources
from codeprint.nn.gpu_check import gpu_problem


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    token_budget: int | None = None  # None fits the budget to the model.
    compile: bool | None = None  # None compiles when the work is long enough to repay it.
    gpu_bytes: int = 0

    @classmethod
    def detect(
        cls, precision: str, resources: Resources = Resources(), *, gpu: bool = True
    ) -> "Hardware":
        if gpu and torch.cuda.is_available() and not gpu_problem():
            device = torch.device("cuda", torch.cuda.current_device())
            has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
            mixed = torch.bfloat16 if has_bf16 else torch.float16
            gpu_bytes = torch.cuda.get_device_properties(device).total_memory
        else:
            device = torch.device("cpu")
            gpu_bytes = 0
            mixed = torch.bfloat16 if _cpu_has_bf16() else torch.float32
        dtype = mixed if precision == "mixed" else torch.float32
        return cls(device, dtype, resources.micro_batch_tokens, resources.compile, gpu_bytes)

    def __str__(self) -> str:
        return f"{str(self.dtype).removeprefix('torch.')} on {self.device.type}"

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def has_flash_attention(self) -> bool:
        """Flash attention needs a 16-bit type and Ampere or later. Using bf16 implies both."""
        return self.is_gpu and self.dtype == torch.bfloat16

    def autocast(self) -> torch.autocast:
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed)


def _cpu_has_bf16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    # An older torch has only this private call. Without either, fp32 is always safe.
    is_supported = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return is_supported is not None and is_supported()
