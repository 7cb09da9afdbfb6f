import torch

from . import launched


def fused_moe(x, w1, w2, shares, chosen, activation):
    assert w1.is_shuffled and w2.is_shuffled
    launched.append("ck::kernel_moe_gemm")
    both = torch.einsum("mk,mtnk->mtn", x.float(), w1[chosen].float())
    gate, up = both[..., : w2.shape[-1]], both[..., w2.shape[-1] :]
    inner = (gate * gate.sigmoid() * up).bfloat16().float()
    return torch.einsum("mtn,mtkn,mt->mk", inner, w2[chosen].float(), shares).bfloat16()
