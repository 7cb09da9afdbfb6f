"""Shorten vLLM's start during a fill, in ways that change no kernel and no key.

vLLM imports its modules anew in each of its Pythons, so that none inherits a driver that is in use.
One inspects the model's class, one runs the engine, and one runs each rank. Here they share one
import. They also spend less time on collecting garbage among the objects that imports have made.
"""

import ctypes
import gc
import multiprocessing
from typing import Any

_NOT_INITIALIZED = 3  # CUDA_ERROR_NOT_INITIALIZED
_OBJECTS_PER_COLLECTION = 200_000  # Python's own limit is 700 or 2,000


def _inspect_models_in_place(module: Any) -> None:
    module._run_in_subprocess = lambda inspect: inspect()


def _fork_while_that_is_safe(module: Any) -> None:
    usual_context = module.get_mp_context

    def get_mp_context() -> Any:
        # A fork cannot use a driver that its parent has initialized.
        status = ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
        is_safe = status == _NOT_INITIALIZED
        return multiprocessing.get_context("fork") if is_safe else usual_context()

    module.get_mp_context = get_mp_context


gc.set_threshold(_OBJECTS_PER_COLLECTION)

AFTER_IMPORT = {
    "vllm.model_executor.models.registry": _inspect_models_in_place,
    "vllm.utils.system_utils": _fork_while_that_is_safe,
    "vllm.v1.worker.gpu_worker": lambda _module: gc.freeze(),
}
