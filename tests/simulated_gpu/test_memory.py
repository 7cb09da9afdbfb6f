"""What device memory holds, and what it costs the host."""

import pytest

from tests.simulated_gpu.device_code import cubin, ptx


def test_small_copies_are_real_also_where_they_overlap(machine):
    def program(gpu):
        first, second = gpu.upload([1, 2, 3, 4, 5]), gpu.get("cudaMalloc", 20)
        gpu.upload([0, 9], address=first + 4)
        gpu.call("cudaMemcpy", second + 4, first, 16, gpu.ANY_DIRECTION)
        return gpu.download(second, 5)

    assert machine.run(program) == [0, 1, 0, 9, 4]


def test_what_a_kernel_is_handed_reads_as_zeros(machine):
    def program(gpu, path):
        not_a_pointer, handed, other = (gpu.upload([7, 7]) for _ in range(3))
        gpu.launch(gpu.load(path), not_a_pointer, handed + 4)
        return [gpu.download(address, 2) for address in (not_a_pointer, handed, other)]

    for code in (cubin(parameters=[4, 8]), ptx()):
        assert machine.run(program, machine.file(code)) == [[7, 7], [0, 0], [7, 7]]


@pytest.mark.parametrize("shorter", [[1], [0], [0, 1]])
def test_so_does_the_rest_of_a_copy_that_shorter_ones_overwrote(machine, shorter):
    """torch gives one address to tensors of many sizes, and the last may be a kernel's output."""

    def program(gpu, path, shorter):
        reused = gpu.upload([7] * 6)
        neighbour = gpu.upload([8, 8], address=reused + 16)
        gpu.upload([5, 5, 5], address=reused)
        gpu.upload(shorter, address=reused)
        gpu.launch(gpu.load(path), reused)
        return gpu.download(reused, 4), gpu.download(neighbour, 2)

    code = machine.file(cubin(parameters=[8]))
    assert machine.run(program, code, shorter) == [[0, 0, 0, 0], [8, 8]]


@pytest.mark.parametrize("offset", [0, 8])
def test_a_copy_is_forgotten_on_both_sides_of_a_later_one(machine, offset):
    def program(gpu, path, offset):
        address = gpu.upload([7, 7, 7])
        gpu.upload([8], address=address + 4)
        gpu.launch(gpu.load(path), address + offset)
        return gpu.download(address, 3)

    assert machine.run(program, machine.file(cubin(parameters=[8])), offset) == [0, 8, 0]


def test_a_captured_kernel_takes_effect_at_each_replay(machine):
    def program(gpu, path):
        kernel, address = gpu.load(path), gpu.upload([7])
        graph = gpu.capture(lambda stream: gpu.launch(kernel, address, stream=stream))
        seen = gpu.download(address, 1)
        for value in (8, 9):
            gpu.upload([value], address=address)
            gpu.call("cudaGraphLaunch", graph, 0)
            seen += gpu.download(address, 1)
        return seen

    assert machine.run(program, machine.file(cubin(parameters=[8]))) == [7, 0, 0]


def test_the_hosts_memory_does_not_grow_with_the_model(machine):
    def program(gpu):
        import resource
        from pathlib import Path

        weights, chunk = gpu.get("cudaMalloc", 70 * gpu.GIB), b"\1" * gpu.MIB
        gpu.call("cudaMemset", weights, 1, 70 * gpu.GIB)
        gpu.call("cudaMemcpy", weights, weights + 35 * gpu.GIB, 35 * gpu.GIB, gpu.ANY_DIRECTION)
        for index in range(500):
            gpu.call("cudaMemcpy", weights + index * gpu.MIB, chunk, gpu.MIB, gpu.ANY_DIRECTION)
        (store,) = (
            each for each in Path("/proc/self/fd").iterdir() if "GPU" in str(each.resolve())
        )
        return {
            "resident": resource.getrusage(resource.RUSAGE_SELF).ru_minflt * 4096 // gpu.MIB,
            "kept": store.stat().st_blocks * 512 // gpu.MIB,
            "oldest": gpu.download(weights, 1, "B"),
            "newest": gpu.download(weights + 499 * gpu.MIB, 1, "B"),
        }

    found = machine.run(program)
    assert found.pop("resident") < 100
    assert found == {"kept": 64, "oldest": [0], "newest": [1]}


def test_each_device_runs_out_of_its_own_memory(machine):
    def program(gpu):
        def allocate():
            return gpu.status("cudaMalloc", gpu.byref(gpu.c_size_t()), 50 * gpu.GIB)

        first = gpu.get("cudaMalloc", 50 * gpu.GIB)
        statuses = [allocate()]
        gpu.call("cudaSetDevice", 1)
        statuses.append(allocate())
        gpu.call("cudaSetDevice", 0)
        gpu.call("cudaFree", first)
        return [*statuses, allocate()]

    assert machine.run(program, devices=2) == [2, 0, 0]
    (refusal,) = machine.events("refused")
    assert not refusal["fatal"]
    assert "51200 MiB were asked for" in refusal["reason"]


def test_physical_memory_that_is_mapped_twice_is_the_same_memory(machine):
    def program(gpu):
        import struct

        size, as_descriptor = 2 * gpu.MIB, 1
        gpu.call("cudaSetDevice", 0)
        properties = struct.pack("4i16x", 1, as_descriptor, 1, 0)  # pinned, on device 0
        created = gpu.get("cuMemCreate", size, properties, 0)
        descriptor = gpu.get("cuMemExportToShareableHandle", created, as_descriptor, 0)
        imported = gpu.get("cuMemImportFromShareableHandle", descriptor, as_descriptor)
        start = gpu.get("cuMemAddressReserve", 2 * size, 0, 0, 0)
        gpu.call("cuMemMap", start, size, 0, created, 0)
        gpu.call("cuMemMap", start + size, size, 0, imported, 0)
        gpu.upload([1, 2], address=start + size - 4)  # across the two mappings
        return gpu.download(start, 1) + gpu.download(start + 2 * size - 4, 1)

    assert machine.run(program) == [2, 1]
