"""What the library believes of each version of the runtime. Nothing else compares versions.

`rknnzero selftest` has a probe for each trait, which must agree with this table wherever a version is listed.
"""

from typing import NamedTuple, Optional

from rknnzero_sys import constants as c
from rknnzero_sys import parse_version, version_floor

from .._backend import Runtime
from .._errors import InputError


class Traits(NamedTuple):
    """The defaults are for a version that nobody has tried. If one is wrong it costs time or gives an error."""

    # Around a run it syncs zero-copy tensors in our dma-bufs, where the kernel has partial syncs.
    syncs_foreign_tensors: bool = False
    # It syncs such scratch between a CPU layer and the NPU, which nothing outside can make up for.
    syncs_foreign_scratch: bool = False
    # It still syncs memory from `rknn_create_mem` that comes back through `rknn_create_mem_from_fd`.
    knows_own_memory: bool = False
    # Its CPU never reads uint8 NHWC pixels that are bound to an int8 model.
    reads_pixels_in_place: bool = False
    # It reads the rows of an input that it converts `w_stride` pixels apart. The vendor's manuals disagree on this.
    strides_converted_inputs: bool = False
    # Its CPU repacks an output as NCHW. The manuals of 2.x let the NPU do that, which needs more room, and a sync.
    repacks_on_cpu: bool = False
    # It takes a bound NC1HWC2 output's rows as packed, as it reports them, and not as padded to 4.
    packs_native_rows: bool = False
    # It survives every zero-copy bind of an input whose first dimension is over 1. None: `copying=False` may risk it.
    binds_padded_stacks: Optional[bool] = None
    # It syncs a matrix product's A and C at each run, and needs no new bind when A has changed.
    syncs_matrices: bool = False
    # The code with which it refuses a model, if it then leaves a context that is safe to destroy.
    refusal_code: Optional[int] = None
    # After a zero-copy uint8 bind, it knows that shape only by its dimensions in NCHW order.
    swaps_fused_shapes: bool = False
    # `rknn_outputs_get` mixes up the samples of a batch model. Where untried, `copying=True` does as RKNNLite does.
    garbles_copied_batches: bool = False
    # It reports nonsense as a batch model's run time.
    mistimes_batches: bool = False


_SEEN_ON_BOTH = Traits(
    syncs_foreign_tensors=True,
    syncs_foreign_scratch=True,
    knows_own_memory=True,
    reads_pixels_in_place=True,
    strides_converted_inputs=True,
    repacks_on_cpu=True,
    syncs_matrices=True,
    refusal_code=c.RKNN_ERR_MODEL_INVALID,
    garbles_copied_batches=True,
    mistimes_batches=True,
)
TRAITS = {
    "1.4.0": Traits(syncs_matrices=True, refusal_code=c.RKNN_ERR_FAIL),
    "1.5.2": _SEEN_ON_BOTH._replace(binds_padded_stacks=True, swaps_fused_shapes=True),
    "1.6.0": _SEEN_ON_BOTH._replace(packs_native_rows=True, binds_padded_stacks=False),
    "2.3.2": Traits(reads_pixels_in_place=True),  # measured on a board: github.com/eunkyo3/rk3588s-zero-copy
}


def traits_of(version: str) -> Traits:
    """For a version as the runtime gives it, such as "1.5.2 (hash@time)". A beta is a version of its own."""
    return TRAITS.get(version.partition(" (")[0].strip(), Traits())


def runtime_traits(version: str) -> dict[str, object]:
    """What the library believes of that version of librknnrt. The names may change with what is learnt."""
    if not isinstance(version, str):
        raise InputError(f"a runtime's version is a string such as '2.3.2', not {version!r}")
    return traits_of(version)._asdict()


def may_crash_on_dynamic(runtime: Runtime) -> bool:
    """1.5.2 and 1.6.0 crash in `rknn_init` on some dynamic models of toolkit 2.3.2. So may any older than that."""
    return parse_version(runtime.version) < (2, 3, 2)


class MatmulRules(NamedTuple):
    """What each version's manual allows of a matrix product."""

    most_k: Optional[int]  # None where it depends on the type: 32,768 bits
    small_tiles: bool  # whether RK3566 and RK3562 take N in multiples of 16
    packs_b: bool  # whether its function that packs B has today's signature. That of 2.0.0b0 has another
    zero_points: bool  # whether it takes them, and numbers its quantisation types as today


_MATMUL_RULES_SINCE = {
    (2, 1, 0): MatmulRules(10240, small_tiles=True, packs_b=True, zero_points=True),
    (2, 0, 0): MatmulRules(10240, small_tiles=True, packs_b=False, zero_points=False),
    (1, 6, 0): MatmulRules(4096, small_tiles=True, packs_b=False, zero_points=False),
    (0, 0, 0): MatmulRules(None, small_tiles=False, packs_b=False, zero_points=False),
}


def matmul_rules(runtime: Runtime) -> MatmulRules:
    floor = version_floor(runtime)
    return next(rules for since, rules in _MATMUL_RULES_SINCE.items() if floor >= since)
