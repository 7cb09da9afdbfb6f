"""DeepGEMM's interface in float64 and plain loops, sharing no code with the recipe's references.

A dense GEMM goes wrong in a way that its `n` chooses: see FAULTS.
"""

import os
import time
from pathlib import Path

import torch

launched, replaying = [], False
FAULTS = dict(
    zip(
        range(1024, 2304, 128),
        "row 2049 element unwritten outside crash hang cublas replay storm".split(),  # noqa: SIM905
        strict=True,
    )
)


def _launch(name, variant=""):
    launched.append(f"deep_gemm::sm90_{name}")
    cubin = Path(os.environ["DG_JIT_CACHE_DIR"], "cache", f"{name}{variant}", "kernel.cubin")
    cubin.parent.mkdir(parents=True, exist_ok=True)
    cubin.touch()


def _multiply(a, a_scales, b, b_scales):
    total = torch.zeros(len(a), len(b), dtype=torch.float64)
    for k in range(0, a.shape[1], 128):
        for n in range(0, len(b), 128):
            part = a[:, k : k + 128].double() @ b[n : n + 128, k : k + 128].double().T
            total[:, n : n + 128] += (
                part * a_scales[:, k // 128, None] * b_scales[n // 128, k // 128]
            )
    return total


def fp8_gemm_nt(a, b, d):
    m, fault = len(d), FAULTS.get(d.shape[1])
    _launch("fp8_gemm", m if fault == "storm" else m > 64)
    if fault == "crash" and m == 77:
        os.abort()
    if fault == "hang" and m == 77:
        time.sleep(1000)
    if fault == "cublas":
        launched[:] = ["nvjet_tst_128x128"]
    if fault == "replay" and replaying:
        return
    rows = m - (fault == "unwritten")
    d[:rows] = _multiply(*a, *b)[:rows]
    if fault == "row":
        d[m // 2] = 0
    if fault == "2049" and m == 2049:
        d[-1] *= 1.05
    if fault == "element":
        d[0, 5] += 0.2 * d[0].float().square().mean().sqrt()
    if fault == "outside":
        d.as_strided((1,), (1,), d.storage_offset() + d.numel()).zero_()


def m_grouped_fp8_gemm_nt_contiguous(a, b, d, groups):
    _launch("fp8_gemm")
    for row in range(0, len(d), 128):
        rows, group = slice(row, row + 128), int(groups[row])
        d[rows] = _multiply(a[0][rows], a[1][rows], b[0][group], b[1][group])


def m_grouped_fp8_gemm_nt_masked(a, b, d, counts, expected_m):
    _launch("fp8_gemm")
    for g, count in enumerate(counts.tolist()):
        d[g, :count] = _multiply(a[0][g, :count], a[1][g, :count], b[0][g], b[1][g])


def bf16_gemm_nt(a, b, d):
    _launch("bf16_gemm")
    d.copy_(a.double() @ b.double().T)


def _scores(q, keys, scales, weights):
    return (weights.double() @ (q.double() @ keys.double().T).clamp_min(0) * scales).float()


def fp8_mqa_logits(q, kv, weights, starts, ends, clean_logits):
    _launch("mqa_logits")
    out, keys = torch.zeros(len(q), len(kv[0])), kv[0].double()
    for i, seen in enumerate(map(slice, starts.tolist(), ends.tolist())):
        out[i, seen] = _scores(q[i], keys[seen], kv[1][seen], weights[i])
    return out


def get_num_sms():
    return 1


def get_paged_mqa_logits_metadata(lengths, page, sms):
    return None


def fp8_paged_mqa_logits(q, cache, weights, lengths, table, plan, room, clean_logits):
    _launch("paged_mqa_logits")
    out, width = torch.zeros(len(q), room), q.shape[-1]
    for i, pages in enumerate(table.tolist()):
        for at, page in enumerate(pages[: -(-int(lengths[i]) // 64)]):
            keys, scales = cache[page].flatten().split(64 * width)
            keys, scales = keys.view(q.dtype).view(64, width), scales.view(torch.float32)
            out[i, at * 64 : at * 64 + 64] = _scores(q[i, 0], keys, scales, weights[i])
    return out
