"""Inputs for DeepGEMM's kernels, and their references in plain torch.

References start from the quantised values, so a right answer differs only by its own rounding.
"""

import math
from typing import Any

import torch

BLOCK = 128  # values that share a scale, along each dimension
PAGE = 64  # keys
Scaled = tuple[Any, Any]  # FP8 values, and their scales


def fp8(device: Any, *shape: int) -> Any:
    """Return random FP8 values."""
    return (torch.randn(shape, device=device.name) * 8).to(torch.float8_e4m3fn)


def scales(device: Any, *shape: int) -> Any:
    """Return random scales: any numbers on Hopper, and powers of two on later GPUs."""
    exponents = torch.empty(shape, device=device.name).uniform_(-6, -2)
    if device.major > 9:  # Blackwell keeps only a scale's exponent
        exponents = exponents.floor()
    return torch.exp2(exponents)


def activations(device: Any, *shape: int) -> Scaled:
    """Return random FP8 values, with a scale for each 128 values of a row."""
    return fp8(device, *shape), scales(device, *shape[:-1], shape[-1] // BLOCK)


def weights(device: Any, *shape: int) -> Scaled:
    """Return random FP8 values, with a scale for each block of 128 by 128."""
    *groups, n, k = shape
    return fp8(device, *shape), scales(device, *groups, math.ceil(n / BLOCK), k // BLOCK)


def product(a: Scaled, b: Scaled) -> Any:
    """Return the reference for activations times transposed weights."""
    (a_values, a_scales), (b_values, b_scales) = a, b
    left = a_values.float() * a_scales.repeat_interleave(BLOCK, -1)
    blocks = b_scales.repeat_interleave(BLOCK, -1).repeat_interleave(BLOCK, -2)
    return left @ (b_values.float() * blocks[: len(b_values)]).T


def uneven_counts(m: int, groups: int) -> list[int]:
    """Return each group's token count: `m` for the first, 0 for the second, and then a spread."""
    spread = [max(1, m * (group + 1) // (groups + 1)) for group in range(2, groups)]
    return [m, 0, *spread][:groups]


def row_groups(device: Any, counts: list[int], alignment: int) -> Any:
    """Return each row's group, or -1 for the rows that pad a group to the alignment."""
    rows = [[group] * count + [-1] * (-count % alignment) for group, count in enumerate(counts)]
    flat = [group for each in rows for group in each]
    return torch.tensor(flat, dtype=torch.int32, device=device.name)


def grouped_product(a: Scaled, b: Scaled, groups: Any) -> Any:
    """Return the reference in which each row meets its own group's weights. Padding is NaN."""
    (a_values, a_scales), (b_values, b_scales) = a, b
    expected = a_scales.new_full((len(groups), b_values.shape[1]), torch.nan)
    for group in range(len(b_values)):
        rows = groups == group
        # As bytes, since not every torch can index FP8 with a mask.
        values = a_values.view(torch.uint8)[rows].view(a_values.dtype)
        expected[rows] = product((values, a_scales[rows]), (b_values[group], b_scales[group]))
    return expected


def masked_product(a: Scaled, b: Scaled, counts: list[int]) -> Any:
    """Return the reference for the first `counts` rows of each group. The other rows are NaN."""
    (a_values, a_scales), (b_values, b_scales) = a, b
    expected = a_scales.new_full((*a_values.shape[:2], b_values.shape[1]), torch.nan)
    for group, count in enumerate(counts):
        left = (a_values[group, :count], a_scales[group, :count])
        expected[group, :count] = product(left, (b_values[group], b_scales[group]))
    return expected


def logits(q: Any, keys: Scaled, head_weights: Any, ends: Any) -> Any:
    """Return each query's score for each key: a weighted sum of its heads' ReLU.

    Scores from the query's end onwards are NaN.
    """
    key_values, key_scales = keys
    plain = key_values.float() * key_scales[:, None]
    total = head_weights.new_zeros(len(q), len(plain))
    for head in range(q.shape[1]):
        total += (q[:, head].float() @ plain.T).relu() * head_weights[:, head, None]
    beyond = torch.arange(len(plain), device=q.device) >= ends[:, None]
    return total.masked_fill(beyond, torch.nan)


def paged(keys: Scaled) -> tuple[Any, Any]:
    """Return sequences of keys as a cache of shuffled pages, and the table of those pages.

    A page holds its values, and then their scales.
    """
    sequences, length, width = keys[0].shape
    count = sequences * length // PAGE
    pages = torch.cat([each.view(torch.uint8).view(count, -1) for each in keys], dim=1)
    table = torch.randperm(count, device=pages.device)
    cache = torch.empty_like(pages)
    cache[table] = pages
    return cache.view(count, PAGE, 1, width + 4), table.view(sequences, -1).int()
