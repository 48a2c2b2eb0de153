"""Ops that move, index and reduce."""

import tensorflow as tf

from sweep.table import ANY, BOOL, COMPLEX, F32, FLOATS, INDICES, NUMBERS, REALS, WIDE, case, ints

SOME = (tf.float32, tf.int32, tf.float64, tf.int64, tf.complex64)


def block(x):
    return [x(3, 4, 5)]


def empty(x):
    return [x(3, 0, 5)]


def ties(x):
    return [tf.stack([x.special(), x.special()[::-1], tf.zeros(19, x.dtype)])]


for arguments in (block, empty):
    case("Shape Size Rank", F32, arguments)
    case("Reshape", ANY, arguments, [5, -1])
    case("ExpandDims", F32, arguments, -2)
    case("Transpose ConjugateTranspose", ANY, arguments, [2, 0, 1])
    case("ReverseV2", ANY, arguments, [0, -1])
    case("Unpack", ANY, arguments, num=5, axis=2)
    case("Tile", ANY, arguments, [2, 1, 3])
    case("Pad", ANY, arguments, [[0, 1], [2, 0], [1, 3]])
    case("Slice", ANY, arguments, [1, 0, 2], [2, -1, 1])
    case("SplitV", ANY, arguments, [1, -1, 0], 2, num_split=3)
    case("Sum Prod Mean", NUMBERS, arguments, [0, 1], slack=4)
    case("Max Min", REALS, arguments, [1], keep_dims=True)
    case("All Any", BOOL, arguments, [-2])
    case("Cumsum Cumprod", SOME, arguments, 1, exclusive=True, reverse=True)
    case("ArgMax ArgMin", F32, arguments, 1)

case("ShapeN IdentityN", F32, lambda x: [[x(2), x(3, 1)]])
case("Squeeze", ANY, lambda x: [x(1, 3, 1)], axis=[-1])
case("Pack", ANY, lambda x: [[x(2, 3), x(2, 3)]], axis=1)
case("ConcatV2", ANY, lambda x: [[x(2, 3), x(2, 0), x(2, 1)]], -1)
case("Concat", F32, lambda x: [[x(2, 3), x(1, 3)]], concat_dim=0)
case("Split", ANY, block, axis=1, num_split=2)
case("PadV2", ANY, lambda x: [x(2, 3), ints([[1, 0], [0, 2]]), x()])
case("MirrorPad", F32, block, [[1, 2], [0, 3], [2, 0]], mode="REFLECT")
case("MirrorPad MirrorPadGrad", F32, block, [[1, 0], [0, 2], [1, 1]], mode="SYMMETRIC")
case("Fill", ANY, lambda x: [x()], dims=[2, 70])
case("BroadcastTo", ANY, lambda x: [x(3, 1)], [2, 3, 4])
case("BroadcastArgs BroadcastGradientArgs", F32, lambda x: [ints([3, 1]), ints([2, 1, 4])])
case("Range", WIDE + INDICES, lambda x: [x.between(-9, -3), x.between(70, 80), x.between(1, 2)])
case("LinSpace", WIDE, lambda x: [x(), x()], 7)
case("OneHot", ANY, lambda x: [ints([[0, 3], [-1, 9]]), ints(4), x(), x()], axis=1)
case("Roll", F32, block, [1, -7], [0, 2])
case("Reverse", F32, block, [True, False, True])
case("ReverseSequence", F32, lambda x: [x(3, 4, 2), ints([1, 4, 0])], seq_dim=1)
case("ReverseSequence", F32, lambda x: [x(3, 4, 2), ints([1, 5, 0])], seq_dim=1)
case("InvertPermutation", F32, lambda x: [ints([2, 0, 3, 1])])
case("InvertPermutation", F32, lambda x: [ints([2, 0, 2, 1])])
case("UnravelIndex", F32, lambda x: [ints([2, 11, 7]), ints([3, 4])])
case("UnravelIndex", F32, lambda x: [ints([2, 12, 7]), ints([3, 4])])
case("SpaceToDepth DepthToSpace", F32, lambda x: [x(2, 4, 6, 8)], block_size=2)
case("SpaceToBatchND BatchToSpaceND", F32, lambda x: [x(4, 3, 5, 2)], [2, 2], [[1, 0], [0, 1]])
case("SpaceToBatch BatchToSpace", F32, lambda x: [x(4, 3, 5, 2)], [[1, 0], [0, 1]], block_size=2)
case("DataFormatDimMap DataFormatVecPermute", F32, lambda x: [ints([2, 0, 3, 1])])
case("Diag", SOME, lambda x: [x(2, 3)])
case("DiagPart MatrixDiag MatrixDiagPart", SOME, lambda x: [x(4, 4)])
case("MatrixSetDiag", F32, lambda x: [x(2, 3, 4), x(2, 3)])
case("MatrixBandPart", ANY, block, 1, 2)
for k, rows in ((0, [3]), (1, [3]), (-1, [2]), ([-1, 1], [3, 3])):
    case("MatrixDiagV2 MatrixDiagV3", F32, lambda x, rows=rows: [x(2, *rows)], k, -1, -1, 7.0)
    case("MatrixDiagPartV2 MatrixDiagPartV3", F32, lambda x: [x(2, 3, 4)], k, 7.0)
    case("MatrixSetDiagV2 MatrixSetDiagV3", F32, lambda x, rows=rows: [x(2, 3, 4), x(2, *rows)], k)

for begin, end, strides, masks, shape in [
    ([2, 0, -1], [0, 9, 0], [-1, 3, -2], {}, [2, 2, 2]),
    (
        [0, 0, -2],
        [0, 0, 0],
        [1, 1, 1],
        {"new_axis_mask": 1, "ellipsis_mask": 2, "shrink_axis_mask": 4},
        [1, 3, 4],
    ),
    ([2, 1], [1, 0], [1, -1], {"end_mask": 2}, [0, 2, 5]),
]:
    case("StridedSlice", ANY, block, begin, end, strides, **masks)
    slicing = {"begin": begin, "end": end, "strides": strides, **masks}
    case("StridedSliceGrad", F32, lambda x, shape=shape: [x(*shape)], shape=[3, 4, 5], **slicing)
    case("TensorStridedSliceUpdate", F32, lambda x, shape=shape: [x(3, 4, 5), x(*shape)], **slicing)
for index in (1, -1, 3):
    case("StridedSlice", F32, lambda x, i=index: [x(3, 4), ints([i]), ints([i + 1])], [1], shrink_axis_mask=1)
    case("Slice", F32, lambda x, i=index: [x(3, 4), ints([i, 1])], [2, 2])

for rows in ([2, 0, 2], [0, 3, 1], [0, -1, 1]):
    column = [[row] for row in rows]
    case("Gather", ANY, lambda x, rows=rows: [x(3, 4), ints(rows)])
    case("GatherV2", F32, lambda x, rows=rows: [x(2, 3, 4), ints([rows, rows], tf.int64)], 1)
    case("GatherV2", F32, lambda x, rows=rows: [x(2, 4, 3), ints([rows, rows])], 2, batch_dims=1)
    case("GatherNd", ANY, lambda x, rows=rows: [x(3, 3, 2), ints([rows[:2], rows[1:]])])
    case("GatherNd", F32, lambda x, i=column: [x(3, 2), ints(i)], bad_indices_policy="IGNORE")
    case("ScatterNd", SOME, lambda x, i=column: [ints(i), x(3, 4)], [3, 4])
    scatters = "TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax"
    case(scatters, SOME, lambda x, i=column: [x(3, 4), ints(i), x(3, 4)])
    segments = "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMin UnsortedSegmentMax"
    case(segments, (*SOME, tf.float16), lambda x, rows=rows: [x(3, 4), ints(rows)], 3)
    case("SparseToDense", F32, lambda x, rows=rows: [ints(rows), ints([3]), x(3), x()])
    case("DenseBincount", F32, lambda x, rows=rows: [ints(rows), ints(3), x(3)])
    case("Bincount", F32, lambda x, rows=rows: [ints(rows), ints(3), x(3)])
    case("InTopKV2", F32, lambda x, rows=rows: [x(3, 3), ints(rows)], 2)
case("SparseToDense", F32, lambda x: [ints([[0, 1], [2, 0]]), ints([3, 2]), x(2), x()])
case("DynamicStitch ParallelDynamicStitch", F32, lambda x: [[x(2, 3), x(1, 3)]], indices=[[2, 0], [1]])

case("Max Min ArgMax ArgMin", REALS, ties, 1)
case("ArgMax ArgMin", BOOL, ties, 1)
case("Mean Sum", REALS, ties, 1)
case("TopKV2", REALS, lambda x: [tf.round(x(3, 19))], 7)
case("Cumsum Cumprod", FLOATS + COMPLEX + INDICES, block, -1)
case("CumulativeLogsumexp", WIDE, block, 1)
case("EuclideanNorm", WIDE + COMPLEX, block, [1])
case("L2Loss", WIDE, block)
case(
    "LowerBound UpperBound",
    WIDE + INDICES,
    lambda x: [tf.sort(x(2, 11)), tf.stack([x.special(), x.special()])],
)

case("Where", BOOL, block, compiles=False)
case("Unique UniqueWithCounts", INDICES, lambda x: [x(19)], compiles=False)
case("UniqueV2", INDICES, lambda x: [x(19)], [0], compiles=False)
case("ListDiff", INDICES, lambda x: [x(19), x(5)], compiles=False)
case("DynamicPartition", F32, lambda x: [x(3, 2), ints([1, 0, 1])], 2, compiles=False)
case(
    "SegmentSum SegmentMean SegmentMax SegmentMin SegmentProd",
    F32,
    lambda x: [x(3, 4), ints([0, 0, 2])],
    compiles=False,
)
case(
    "SparseSegmentSum SparseSegmentMean", F32, lambda x: [x(3, 4), ints([2, 0]), ints([0, 0])], compiles=False
)
for places, size in (
    ([[0, 1], [2, 0], [2, 2], [0, 1]], 3),
    ([[0, 1], [3, 0], [2, 2], [0, 1]], 3),
    ([[0, 0]] * 4, 2),
):
    for adjoints in ({}, {"adjoint_a": True}, {"adjoint_b": True}):
        case(
            "SparseTensorDenseMatMul",
            FLOATS + COMPLEX + INDICES,
            lambda x, places=places, size=size: [
                ints(places, tf.int64),
                x(4),
                ints([size, size], tf.int64),
                x(3, 3),
            ],
            **adjoints,
        )
case("NthElement", F32, block, 2, compiles=False)
case("HistogramFixedWidth", F32, block, [-1.0, 1.0], 4, compiles=False)
case("AsString", INDICES, block, compiles=False)
