"""Single ops, small and large, over the types and shapes that users vary."""

from building import SIZES, Build

from ops import elementwise, images, indexing, layout, linear_algebra, reductions
from ops.declaring import Ops

WORKLOADS: dict[str, Build] = {}
for family in (elementwise, reductions, layout, indexing, linear_algebra, images):
    for size in SIZES:
        family.declare(Ops(size, WORKLOADS), size)
