"""Elementwise ops, on special values."""

import numpy as np
import tensorflow as tf

from sweep.table import BOOL, COMPLEX, F32, FLOATS, INDICES, INTEGERS, NUMBERS, REALS, WIDE, case


def special(x):
    return [x.special()]


def pairs(x):
    return x.pairs()


def same_shape(x):
    left, right = x.pairs()
    return tf.broadcast_to(left, [19, 19]), tf.broadcast_to(right, [19, 19])


def divisible(x):
    """Eager traps on the least integer divided by -1."""
    left, right = x.pairs()
    return left, tf.where(
        (right == 0) | (right == tf.cast(-1, x.dtype)), tf.ones_like(right), right
    ) if x.dtype.is_integer else right


case(
    "Abs Neg Sign Square Round OnesLike ZerosLike Identity Snapshot StopGradient PreventGradient",
    NUMBERS,
    special,
)
case("Floor Ceil Rint IsNan IsInf IsFinite Erfc", FLOATS, special)
case("Erf", (tf.float32, tf.float16, tf.bfloat16), special)
# Eager's gives NaN for huge and infinite doubles.
case("Erf", (tf.float64,), lambda x: [x.special()[:9]])
case("Sqrt Rsqrt Exp Expm1 Log Log1p Sin Cos Tan Tanh Sigmoid Reciprocal Inv", FLOATS + COMPLEX, special)
case("Sinh Cosh Asin Acos Atan Asinh Acosh Atanh", FLOATS + COMPLEX, special)
case("Lgamma Digamma", FLOATS, special, slack=4)
case("Erfinv", WIDE, lambda x: [x.between(0.01, 0.99, 19)])
case("Ndtri", WIDE, lambda x: [x.between(1e-9, 1e-8, 19)], compiles=False)
case("BesselI0e BesselI1e BesselI0 BesselI1", WIDE, lambda x: [x(19)])
case("Relu Relu6 Elu Selu Softplus Softsign", FLOATS + INDICES, special)
case("LeakyRelu", FLOATS, special, alpha=0.3)
case("Invert PopulationCount", INTEGERS, special)
case("LogicalNot", BOOL, special)
case("Conj", COMPLEX, special)
case("Real Imag Angle ComplexAbs", (tf.complex64,), special)

case("Add AddV2 Sub Mul SquaredDifference Equal NotEqual", NUMBERS, pairs)
case("Maximum Minimum Less LessEqual Greater GreaterEqual", REALS, pairs)
case("RealDiv Div FloorDiv FloorMod Mod TruncateDiv TruncateMod", NUMBERS, divisible)
case("Div FloorDiv FloorMod Mod", INDICES, lambda x: [x(5), x(5) * 0])
case("DivNoNan MulNoNan Xdivy Xlogy Xlog1py Pow", FLOATS + COMPLEX, pairs, slack=4)
case("Pow", INTEGERS, lambda x: [x(7, 1), x.between(0, 9, 5)])
case("Pow", INDICES, lambda x: [x(5), -x.between(1, 9, 5)])
case("Atan2 NextAfter", WIDE, pairs)
case("Complex", F32, pairs)
case("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift", INTEGERS, pairs)
case("LogicalAnd LogicalOr Equal", BOOL, pairs)
case("ApproximateEqual", WIDE, lambda x: [x(19), x(19)], tolerance=0.5)
case(
    "Igamma Igammac IgammaGradA RandomGammaGrad",
    WIDE,
    lambda x: [x.between(0.1, 5, 9), x.between(0.1, 5, 9)],
    slack=20,
)
case("Zeta", WIDE, lambda x: [x.between(1.5, 5, 9), x.between(0.5, 5, 9)], slack=4)
case("Polygamma", WIDE, lambda x: [tf.floor(x.between(0, 4, 9)), x.between(0.5, 5, 9)], slack=4)
case("Betainc", WIDE, lambda x: [x.between(0.5, 4, 9), x.between(0.5, 4, 9), x.between(0, 1, 9)], slack=20)

case("ReluGrad Relu6Grad EluGrad SeluGrad SoftplusGrad SoftsignGrad LeakyReluGrad", WIDE, same_shape)
case("TanhGrad SigmoidGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad", WIDE + COMPLEX, same_shape)

case("SelectV2", NUMBERS, lambda x: [tf.constant([[True], [False], [True]]), x(3, 5), x(5)])
case("Select", F32, lambda x: [tf.constant([True, False, True]), x(3, 3), x(3, 3)])
case("ClipByValue", REALS, lambda x: [x.special(), x.between(0, 1), x.between(3, 4)])
case("AddN", NUMBERS, lambda x: [[x(3, 5), x(3, 5), x(3, 5)]])
case("Bucketize", WIDE + INDICES, special, boundaries=[-2.0, 0.0, 1.0, 50.0])
case("CheckNumerics CheckNumericsV2", FLOATS, special, message="sweep")
case("CheckNumerics", FLOATS, lambda x: [x(5)], message="sweep")
case("EnsureShape", F32, lambda x: [x(2, 3)], shape=[None, 3])
case("ToBool", F32 + INDICES, lambda x: [x()])

for to in NUMBERS + BOOL:
    case("Cast", NUMBERS + BOOL, lambda x: [x.between(0, 100, 19)], DstT=to)
for to in (*INDICES, *FLOATS, tf.bool):
    case("Cast", (*WIDE, tf.int64, tf.uint32), special, DstT=to)
for to in (tf.int32, tf.uint8, tf.int64):
    case("Bitcast", F32, lambda x: [x(3, 2)], type=to)

RANGES = [
    (-1.0, 2.0),
    (-6.0, 6.0),
    (0.3, 0.9),
    (-2.0, -0.5),
    (0.0, 0.0),
    (1.0, 1.0),
    (2.0, -1.0),
    (-np.inf, 1.0),
]
for grid in ({}, {"num_bits": 3, "narrow_range": True}, {"num_bits": 17}):
    for suffix, make in (("", lambda x: [x.special()]), ("Gradient", lambda x: [x(19), x.special()])):
        for ends in RANGES:
            case(f"FakeQuantWithMinMaxArgs{suffix}", F32, make, min=ends[0], max=ends[1], **grid)
            case(f"FakeQuantWithMinMaxVars{suffix}", F32, make, *ends, **grid)
    ends = [list(side) for side in zip(*RANGES, strict=True)]
    case("FakeQuantWithMinMaxVarsPerChannel", F32, lambda x: [x(2, 99, 8)], *ends, **grid)
    case("FakeQuantWithMinMaxVarsPerChannelGradient", F32, lambda x: [x(2, 9, 8), x(2, 9, 8)], *ends, **grid)
case("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel", F32, lambda x: [x(5, 3), x(2), x(2)])
case("QuantizeAndDequantizeV2 QuantizeAndDequantizeV4", F32, lambda x: [x(19)], -1.0, 1.0)
