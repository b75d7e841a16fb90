"""Finds out whether torch can compute on a GPU. Seeing one doesn't mean that it can."""

import warnings

import torch

from codeprint.errors import RunError

# By a phrase of CUDA's error. The pinned torch is built for CUDA 13.
FIXES = {
    "driver": "CUDA 13 needs NVIDIA driver 580 or later: update the driver, or install a CUDA 12 "
    "build of torch.",
    "no kernel image": "This build has no code for the GPU, and CUDA 13 has none for a V100 or "
    "older: install a build of torch that supports it, such as one for CUDA 12.6.",
    "not compiled with CUDA": "Install a CUDA build of torch.",
}
OTHER_FIX = "Check the GPU with nvidia-smi."


def gpu_problem() -> str:
    """Why a tiny operation fails on the current GPU, and the fix. It is "" if the GPU works."""
    try:
        with warnings.catch_warnings(action="ignore"):  # They say the same at length.
            torch.ones(1, device="cuda").add(1).item()
    except Exception as error:  # torch raises AssertionError too, and classes of its own.
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        fix = next((fix for phrase, fix in FIXES.items() if phrase in cause), OTHER_FIX)
        return f"torch {torch.__version__} can't use the GPU: {cause}. {fix}"
    return ""


def require_working_gpu() -> None:
    if problem := gpu_problem():
        raise RunError(f"{problem} To run on CPUs, set resources.gpus=0.")
