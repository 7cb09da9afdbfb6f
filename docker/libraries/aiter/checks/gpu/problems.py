"""Inputs for AITER's kernels, and their references in plain torch."""

from typing import Any

import torch


def normal(device: Any, *shape: int, scale: float = 1.0) -> Any:
    """Return normally distributed BF16 values."""
    return (torch.randn(shape, device=device.name) * scale).bfloat16()


def integers(device: Any, values: list[int]) -> Any:
    """Return the values as an int32 tensor."""
    return torch.tensor(values, dtype=torch.int32, device=device.name)


def rms_norm(x: Any, weight: Any, epsilon: float) -> Any:
    """Return the reference for an RMS norm of each row."""
    x = x.float()
    return x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt() * weight.float()


def moe(x: Any, up: Any, down: Any, shares: Any, chosen: Any) -> Any:
    """Return the reference for a mixture of experts with SiLU gates.

    `up` holds each expert's gate, then its up projection. `chosen` has each token's experts, and
    `shares` their weights.
    """
    total = torch.zeros_like(x, dtype=torch.float32)
    for expert in range(len(up)):
        tokens, slots = (chosen == expert).nonzero(as_tuple=True)
        gate, value = (x[tokens].float() @ up[expert].float().T).chunk(2, dim=-1)
        result = (torch.nn.functional.silu(gate) * value) @ down[expert].float().T
        total[tokens] += result * shares[tokens, slots, None]
    return total


def attention(q: Any, k: Any, v: Any) -> Any:
    """Return the reference for causal attention, for the last queries of one sequence.

    All tensors are [token, head, width]. Several query heads may share one head of `k` and `v`.
    """
    queries, heads, width = q.shape
    positions = torch.arange(len(k), device=q.device)
    is_future = positions > positions[len(k) - queries :, None]
    out = torch.empty_like(q, dtype=torch.float32)
    for head in range(heads):
        kv_head = head // (heads // k.shape[1])
        scores = q[:, head].float() @ k[:, kv_head].float().T * width**-0.5
        weights = scores.masked_fill(is_future, -torch.inf).softmax(-1)
        out[:, head] = weights @ v[:, kv_head].float()
    return out
