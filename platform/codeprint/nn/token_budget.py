"""How many tokens a micro-batch may hold. The budget halves when memory runs out."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from transformers import PreTrainedModel

from codeprint.errors import RunError
from codeprint.nn.backbones import PACKABLE
from codeprint.nn.hardware import Hardware
from codeprint.nn.packing import tokens_in

T = TypeVar("T")

CPU_TOKENS = 2048  # A CPU is fastest when activations stay in its caches.
# A GPU wants as many tokens at once as fit, up to these limits.
GPU_TOKENS_PER_GIB = 512
MOST_GPU_TOKENS = 32_768
FEWEST_GPU_TOKENS = 512
USABLE_MEMORY = 0.8  # The rest is for CUDA itself, temporary tensors and fragmentation.

# A weight in fp32 and its 16-bit copy. Training adds its gradient and AdamW's two moments.
SCORING_BYTES_PER_WEIGHT = 6
TRAINING_BYTES_PER_WEIGHT = 18
# What a token keeps for the backward pass, for each input and output of a linear layer. On a CPU,
# RoBERTa and ModernBERT keep 4.7 and 5.9 bytes in fp32, and 2.9 and 3.3 in bf16.
FP32_BYTES_PER_FEATURE = 7
MIXED_BYTES_PER_FEATURE = 4
# Other architectures may keep more. T5 keeps its attention scores, and needs 11.1 and 9.5.
MARGIN_FOR_OTHER_ARCHITECTURES = 2.5


class TokenBudget:
    def __init__(self, encoder: PreTrainedModel, hardware: Hardware, *, training: bool) -> None:
        self.tokens = hardware.token_budget or _tokens_that_fit(encoder, hardware, training)
        self.was_halved = False

    def run(self, work: Callable[[], T], lengths: Sequence[int], *, padded: bool) -> T:
        """Call `work`, and call it again with half the budget each time that memory runs out.

        `work` cuts sequences of these lengths into micro-batches, and must be safe to start over.
        """
        while True:
            try:
                return work()
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            # Only outside the handler has the traceback let go of the failed pass's tensors.
            self._halve(lengths, padded)

    def _halve(self, lengths: Sequence[int], padded: bool) -> None:
        longest = max(lengths)
        in_use = min(self.tokens, tokens_in(lengths, padded=padded))
        if in_use <= longest:
            raise RunError(
                f"Out of memory, even with one window of {longest:,} tokens at a time. Use a "
                "device with more memory, or train with a lower windows.size, fewer "
                "encoder.layers or a smaller backbone."
            )
        self.tokens = max(in_use // 2, longest)
        self.was_halved = True


def is_out_of_memory(error: RuntimeError) -> bool:
    """A GPU's allocator has an exception of its own, and a CPU's has only its message."""
    return isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)


def activation_bytes(encoder: PreTrainedModel, dtype: torch.dtype) -> float:
    """An estimate of what one token keeps in memory for the backward pass."""
    features = sum(
        sum(weight.shape)
        for module in encoder.modules()
        if not isinstance(module, torch.nn.Embedding)
        for weight in module.parameters(recurse=False)
        if weight.ndim > 1
    )
    per_feature = FP32_BYTES_PER_FEATURE if dtype == torch.float32 else MIXED_BYTES_PER_FEATURE
    margin = 1 if encoder.config.model_type in PACKABLE else MARGIN_FOR_OTHER_ARCHITECTURES
    return features * per_feature * margin


def _tokens_that_fit(encoder: PreTrainedModel, hardware: Hardware, training: bool) -> int:
    if not hardware.is_gpu:
        return CPU_TOKENS
    per_token = activation_bytes(encoder, hardware.dtype)
    if not training:
        per_token /= encoder.config.num_hidden_layers  # Only one layer's are held at a time.
    per_weight = TRAINING_BYTES_PER_WEIGHT if training else SCORING_BYTES_PER_WEIGHT
    free = hardware.gpu_bytes * USABLE_MEMORY - encoder.num_parameters() * per_weight
    most = min((hardware.gpu_bytes >> 30) * GPU_TOKENS_PER_GIB, MOST_GPU_TOKENS)
    return max(min(int(free / per_token), most), FEWEST_GPU_TOKENS)
