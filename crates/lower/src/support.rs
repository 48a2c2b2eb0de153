//! What can be said of a node from its op alone.

use xlarun_graph::Node;
use xlarun_hlo::DType;

use crate::tensors::dtype;

/// Whether the node must run even if nothing uses it, and in its place among others that must: it has
/// state, or it can fail on some values.
pub fn is_ordered(node: &Node) -> bool {
    let op = node.op();
    let on_integers = || dtype(node.dtype("T")).is_some_and(DType::is_integer);
    node.is_stateful
        || op.starts_with("TensorScatter")
        || op.starts_with("UnsortedSegment")
        || (matches!(op, "Div" | "FloorDiv" | "FloorMod" | "Mod" | "TruncateDiv" | "TruncateMod" | "Pow")
            && on_integers())
        || matches!(
            op,
            "Gather"
                | "GatherV2"
                | "GatherNd"
                | "ScatterNd"
                | "SparseSoftmaxCrossEntropyWithLogits"
                | "EnsureShape"
                | "Bincount"
                | "DenseBincount"
                | "InvertPermutation"
                | "ReverseSequence"
                | "SparseToDense"
                | "SparseTensorDenseMatMul"
                | "UnravelIndex"
                | "MatrixInverse"
                | "MatrixSolve"
        )
}

/// Why an op that `XlaCompiler` could lower stays with TensorFlow.
pub fn objection(op: &str) -> Option<&'static str> {
    Some(match op {
        "Where"
        | "Unique"
        | "UniqueV2"
        | "DynamicPartition"
        | "ListDiff"
        | "NonMaxSuppressionV3"
        | "NonMaxSuppressionV4"
        | "XlaSetDynamicDimensionSize" => "the shape of its output depends on data",
        "Multinomial"
        | "RandomShuffle"
        | "ParameterizedTruncatedNormal"
        | "StatelessMultinomial"
        | "StatelessParameterizedTruncatedNormal"
        | "StatefulStandardNormalV2"
        | "StatefulTruncatedNormal"
        | "StatefulUniform"
        | "StatefulUniformFullInt"
        | "StatefulUniformInt"
        | "StochasticCastToInt" => "only TensorFlow's kernel draws these random numbers",
        "Svd" | "Qr" | "SelfAdjointEigV2" | "TridiagonalSolve" => {
            "only TensorFlow's kernel gives eager's factors and errors"
        }
        "Ndtri" => "only TensorFlow's kernel is accurate in the tails",
        _ if op.starts_with("Collective") || matches!(op, "XlaSend" | "XlaRecv") => {
            "it communicates with other devices"
        }
        "SymbolicGradient" | "ControlTrigger" | "DeviceIndex" => "it belongs to TensorFlow's executor",
        _ if op.starts_with("TensorArray") || op.starts_with("Stack") => {
            "it is part of TensorFlow 1's control flow"
        }
        _ => return None,
    })
}

/// Whether the node's kernel writes to the memory of an input, whoever else holds it.
pub fn writes_in_place(node: &Node) -> bool {
    node.op().starts_with("Inplace")
}

/// Whether the node's CPU kernel may be run away from TensorFlow's executor, at compile time or by compiled
/// code. It must only read its inputs, keep nothing between calls, and agree with its shape function.
pub fn can_evaluate(node: &Node) -> bool {
    !node.is_stateful
        && !writes_in_place(node)
        // These hold a random stream, and give one more boundary than their shape function says.
        && !matches!(node.op(), "FractionalAvgPool" | "FractionalMaxPool")
        && !node.op().starts_with("Xla")
        && node.functions().next().is_none()
        && node.outputs.iter().all(|&output| dtype(output).is_some())
}

/// Whether small inputs can give the op a large output, which is better computed than stored.
pub fn can_expand(op: &str) -> bool {
    matches!(
        op,
        "Fill"
            | "BroadcastTo"
            | "Tile"
            | "Range"
            | "OneHot"
            | "Pad"
            | "PadV2"
            | "ScatterNd"
            | "StridedSliceGrad"
            | "Empty"
    ) || (op.starts_with("Stateless") && !op.contains("Get"))
        || op.starts_with("UnsortedSegment")
}
