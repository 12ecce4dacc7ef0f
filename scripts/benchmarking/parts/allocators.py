"""What a pool or a cache of buffers saves."""

from probe import Target, interleaved


def allocators(backend):
    from rknnzero import memory

    source = memory.default_source(backend)

    def fresh():
        with source.allocate(1 << 20) as buffer:
            buffer.view()[::4096] = 1

    def hit(allocator, size, blocks):
        held = [
            allocator.allocate(size + 128 * (k % 100) * isinstance(allocator, memory.CachingAllocator))
            for k in range(blocks)
        ]
        for buffer in held:
            buffer.close()
        return lambda: allocator.allocate(size).close()

    works = {
        "fresh 1 MB buffer": fresh,
        "pool hit, 1 MB": hit(memory.BufferPool(source, 1 << 20), 1 << 20, 1),
        "cache hit, 1 MB": hit(memory.CachingAllocator(source), 1 << 20, 1),
    }
    arena = memory.Arena(source, 96 << 20)  # 10,000 blocks of their own would need as many fds
    for blocks in (10, 10_000):
        works[f"pool hit, {blocks} blocks"] = hit(memory.BufferPool(arena, 128), 128, blocks)
        works[f"cache hit, {blocks} blocks"] = hit(memory.CachingAllocator(arena), 128, blocks)
    return interleaved(works, 50)


def measure(machine):
    # The emulator slows Python and not the kernel, which would hide what a fresh buffer costs.
    return machine.probe(allocators, "mock" if machine.board else "rknn", native=True)


def table(hits):
    return "\n".join(["| | µs |", "|---|--:|", *(f"| {what} | {time:,.0f} |" for what, time in hits.items())])


def targets(hits):
    rows = []
    for kind in ("pool", "cache"):
        saving = hits["fresh 1 MB buffer"] / hits[f"{kind} hit, 1 MB"]
        growth = hits[f"{kind} hit, 10000 blocks"] / hits[f"{kind} hit, 10 blocks"]
        rows.append(Target(f"fresh 1 MB buffer / {kind} hit", saving, ">=", 10))
        rows.append(Target(f"{kind} hit, 10,000 blocks / 10", growth, "<=", 2))
    return rows
