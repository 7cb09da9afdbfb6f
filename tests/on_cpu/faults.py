"""Faults in how a library treats its arguments, which can be planted in any of its functions.

The tests plant them in the stand-ins, and bench/gpu.py in copies of a real DeepGEMM.
"""

import functools
import inspect

import torch
from torch.utils import _pytree as pytree


def rounds_scales(scales):
    return scales.log2().ceil().exp2()


def rounds_page_scales(cache):
    """Round the scales that end each page of DeepGEMM's paged cache."""
    cache = cache.clone()
    scales = cache.flatten(1)[:, -4 * cache.shape[1] :].view(torch.float32)
    scales.copy_(rounds_scales(scales))
    return cache


def ignores_strides(tensor):
    return tensor.as_strided(tensor.shape, torch.empty(tensor.shape, device="meta").stride())


def ignores_padding(scales):
    """Take column-major scales to have no padding after a column."""
    if scales.stride(0) != 1:
        return scales
    return scales.as_strided(scales.shape, (1, len(scales)))


def assumes_padding(scales):
    """Take column-major scales to be TMA-aligned."""
    if scales.stride(0) != 1:
        return scales
    return scales.as_strided(scales.shape, (1, len(scales) + -len(scales) % 4))


def ignores_offset(tensor):
    moved = tensor.as_strided(tensor.shape, tensor.stride(), 0)
    vars(moved).update(vars(tensor))  # AITER marks shuffled weights with an attribute
    return moved


def refuses_strides(tensor):
    if not tensor.is_contiguous():
        raise RuntimeError("the tensor must be contiguous")
    return tensor


def overwrites_input(tensor):
    """Flip one bit, which is too little for a later call's result to show it."""
    first_element = tensor.as_strided((1,), (1,))
    first_element.view(torch.uint8)[:1].bitwise_xor_(1)


def overwrites_gap(output):
    """Zero the element after the first row, if it is not part of the second."""
    width = output.shape[1]
    if output.stride(0) > width:
        output.as_strided((1,), (1,), output.storage_offset() + width).zero_()


# These act on an argument after the call. The others replace it before the call.
AFTER_THE_CALL = (overwrites_input, overwrites_gap)


def plant(module, name, fault, positions):
    """Give a function of `module` a fault in some of its tensors, counted in the order passed."""
    real = inspect.unwrap(getattr(module, name))  # a second fault replaces the first

    @functools.wraps(real)
    def faulty(*args, **kwargs):
        leaves, structure = pytree.tree_flatten((args, kwargs))
        tensors = [index for index, leaf in enumerate(leaves) if torch.is_tensor(leaf)]
        # An optional tensor at the end may be absent.
        chosen = [index for position, index in enumerate(tensors) if position in positions]
        if fault in AFTER_THE_CALL:
            result = real(*args, **kwargs)
            for index in chosen:
                fault(leaves[index])
            return result
        for index in chosen:
            leaves[index] = fault(leaves[index])
        args, kwargs = pytree.tree_unflatten(leaves, structure)
        return real(*args, **kwargs)

    setattr(module, name, faulty)
