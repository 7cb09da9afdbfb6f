"""Inputs for DeepGEMM's kernels, and what plain torch makes of them.

References start from the quantised values, so a right answer differs only by its own rounding.
"""

from typing import Any

import torch

BLOCK = 128
PAGE = 64
Scaled = tuple[Any, Any]  # FP8 values, and their scales


def fp8(device: Any, *shape: int) -> Any:
    return (torch.randn(shape, device=device.name) * 8).to(torch.float8_e4m3fn)


def scales(device: Any, *shape: int) -> Any:
    """Return random scales: any numbers on Hopper, and powers of two on later GPUs."""
    exponents = torch.empty(shape, device=device.name).uniform_(-6, -2)
    if device.major > 9:  # Blackwell keeps only a scale's exponent
        exponents = exponents.floor()
    return torch.exp2(exponents)


def activations(device: Any, *shape: int) -> Scaled:
    """A scale for each 128 values of a row."""
    return fp8(device, *shape), scales(device, *shape[:-1], shape[-1] // BLOCK)


def weights(device: Any, *shape: int) -> Scaled:
    """A scale for each block of 128 by 128."""
    *groups, n, k = shape
    return fp8(device, *shape), scales(device, *groups, -(-n // BLOCK), k // BLOCK)


def product(a: Scaled, b: Scaled) -> Any:
    left = a[0].float() * a[1].repeat_interleave(BLOCK, -1)
    blocks = b[1].repeat_interleave(BLOCK, -1).repeat_interleave(BLOCK, -2)
    return left @ (b[0].float() * blocks[: len(b[0])]).T


def uneven(m: int, groups: int) -> list[int]:
    """Tokens for each expert: `m` for the first, none for the second, and a spread."""
    return [m, 0, *(max(1, m * (group + 1) // (groups + 1)) for group in range(2, groups))][:groups]


def contiguous(device: Any, counts: list[int], alignment: int) -> Any:
    """Each row's group; -1 for the rows that pad a group to the alignment."""
    rows = [[group] * count + [-1] * (-count % alignment) for group, count in enumerate(counts)]
    flat = [group for each in rows for group in each]
    return torch.tensor(flat, dtype=torch.int32, device=device.name)


def grouped_product(a: Scaled, b: Scaled, groups: Any) -> Any:
    expected = a[1].new_full((len(groups), b[0].shape[1]), torch.nan)
    for group in range(len(b[0])):
        rows = groups == group
        values = a[0].view(torch.uint8)[rows].view(a[0].dtype)
        expected[rows] = product((values, a[1][rows]), (b[0][group], b[1][group]))
    return expected


def masked_product(a: Scaled, b: Scaled, counts: list[int]) -> Any:
    expected = a[1].new_full((*a[0].shape[:2], b[0].shape[1]), torch.nan)
    for group, count in enumerate(counts):
        left = (a[0][group, :count], a[1][group, :count])
        expected[group, :count] = product(left, (b[0][group], b[1][group]))
    return expected


def logits(q: Any, keys: Scaled, head_weights: Any, ends: Any) -> Any:
    """Each query's score for each key before its end: a weighted sum of its heads' ReLU."""
    plain = keys[0].float() * keys[1][:, None]
    total = head_weights.new_zeros(len(q), len(plain))
    for head in range(q.shape[1]):
        total += (q[:, head].float() @ plain.T).relu() * head_weights[:, head, None]
    beyond = torch.arange(len(plain), device=q.device) >= ends[:, None]
    return total.masked_fill(beyond, torch.nan)


def paged(keys: Scaled) -> tuple[Any, Any]:
    """Sequences of keys as shuffled pages, and their table. A page has its values, then scales."""
    sequences, length, width = keys[0].shape
    count = sequences * length // PAGE
    pages = torch.cat([each.view(torch.uint8).view(count, -1) for each in keys], dim=1)
    table = torch.randperm(count, device=pages.device)
    cache = torch.empty_like(pages)
    cache[table] = pages
    return cache.view(count, PAGE, 1, width + 4), table.view(sequences, -1).int()
