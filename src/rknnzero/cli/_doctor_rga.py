"""Doctor's verdict on RGA. A model runs without it, so it never fails."""

from rknnzero import vision

from ._doctor_checks import INFO, OK, WARN, Check


def check_rga() -> Check:
    facts = vision.rga_facts()
    if facts.problem:
        cause, _, fix = facts.problem.partition(": ")
        return Check("rga", WARN, f"{cause}, so the CPU scales and converts frames", fix[:1].upper() + fix[1:])
    found = f"driver {facts.driver_version}, with {', '.join(facts.cores)}"
    if facts.needs_low_memory and "RGA3" not in facts.cores:
        fix = "Give sessions that take frames allocator=memory.DmaHeap(below_4gib=True)"
        return Check("rga", INFO, f"{found}, which reaches only the first 4 GiB of this board's memory", fix)
    return Check("rga", OK, found)
