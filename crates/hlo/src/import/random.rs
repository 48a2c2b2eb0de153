//! XLA's generator of random bits.

use xlarun_proto::Status;
use xlarun_proto::xla::{HloInstructionProto, RandomAlgorithm};

use super::{Result, leaves};
use crate::expr::{Expr, Lent};
use crate::{BinaryOp, Builder, Comparison, DType, Distribution, Op, TensorType, Value};

/// The next state, and the bits. A state is a key and then a counter.
pub(super) fn bit_generator(b: &mut Builder, hlo: &HloInstructionProto, state: Value) -> Result<Vec<Value>> {
    let (types, dims) = (leaves(hlo.shape.as_ref())?, b.dims(state));
    match (hlo.rng_algorithm(), &types[..], &dims[..]) {
        (RandomAlgorithm::RngThreeFry, [_, ty], [2]) => Ok(three_fry(b, state, ty)),
        (RandomAlgorithm::RngPhilox | RandomAlgorithm::RngDefault, [_, ty], &[words @ (2 | 3)]) => {
            philox(b, state, words, ty)
        }
        _ => Err(Status::invalid("the state has the wrong length for the algorithm")),
    }
}

/// With only two words, the key is also the high word of the counter.
fn philox(b: &mut Builder, state: Value, words: usize, ty: &TensorType) -> Result<Vec<Value>> {
    let [key, low, high] = [0, 1, 2 % words].map(|word| b.slice_axis(state, 0, word, word + 1));
    let counter = b.push(Op::Concatenate(0), &[low, high]);
    let (drawn, each_draw) = if ty.dtype.bytes() == 8 { (DType::U64, 2) } else { (DType::U32, 4) };
    let op = Op::Philox { distribution: Distribution::Uniform, ty: TensorType::new(drawn, ty.dims.clone()) };
    let bits = b.try_push(op, &[key, counter])?[0];

    let draws = b.scalar(DType::U64, ty.elements().div_ceil(each_draw) as f64);
    let next_low = b.binary(BinaryOp::Add, low, draws);
    let wrapped = b.compare(Comparison::Lt, next_low, low);
    let carry = b.convert(wrapped, DType::U64);
    let next = [key, next_low, b.binary(BinaryOp::Add, high, carry)];
    Ok(vec![b.push(Op::Concatenate(0), &next[..words]), b.convert(bits, ty.dtype)])
}

/// Each counter gives one 64-bit element, or two narrower ones that are neighbours along one axis.
fn three_fry(b: &mut Builder, state: Value, ty: &TensorType) -> Vec<Value> {
    let (is_wide, mut dims) = (ty.dtype.bytes() == 8, if ty.rank() == 0 { vec![1] } else { ty.dims.clone() });
    let longest = (0..dims.len()).rev().max_by_key(|&axis| dims[axis]).unwrap_or(0);
    let axis = dims.iter().position(|dim| dim.is_multiple_of(2)).unwrap_or(longest);
    let length = dims[axis];
    dims[axis] = if is_wide { length } else { length.div_ceil(2) };
    let (count, pair_dims) = (dims.iter().product(), [&dims[..=axis], &[1], &dims[axis + 1..]].concat());

    let [key, first] = [0, 1].map(|word| b.slice_axis(state, 0, word, word + 1));
    let (draws, indices) = (b.scalar(DType::U64, count as f64), b.iota(DType::U64, &[count], 0));
    let next = b.binary(BinaryOp::Add, first, draws);
    let next_state = b.push(Op::Concatenate(0), &[key, next]);
    let [key, first] = [key, first].map(|word| b.broadcast(word, &[count], &[0]));

    let lent = Lent::new(b);
    let [key, first, indices] = [key, first, indices].map(|value| lent.expr(value));
    let [low, high] = three_fry_rounds(key, first + indices);
    let bits = match is_wide {
        true => low.convert(DType::U64) | (high.convert(DType::U64) << 32.0),
        false => low.map(|b, low| {
            let halves = [low, high.value].map(|half| b.reshape(half, &pair_dims));
            let pairs = b.push(Op::Concatenate(axis + 1), &halves);
            dims[axis] *= 2;
            let even = b.reshape(pairs, &dims);
            b.slice_axis(even, axis, 0, length)
        }),
    };
    vec![next_state, bits.convert(ty.dtype).map(|b, bits| b.reshape(bits, &ty.dims)).value]
}

/// Threefry 2x32 with twenty rounds, on the halves of 64-bit words.
fn three_fry_rounds<'a>(key: Expr<'a>, counter: Expr<'a>) -> [Expr<'a>; 2] {
    const ROTATIONS: [[f64; 4]; 2] = [[13.0, 15.0, 26.0, 6.0], [17.0, 29.0, 16.0, 24.0]];
    let [[first, second], [x, y]] =
        [key, counter].map(|wide| [wide, wide >> 32.0].map(|half| half.convert(DType::U32)));
    let keys = [first, second, first ^ second ^ f64::from(0x1bd1_1bda)];
    (1..=5).fold([x + first, y + second], |words, block| {
        let mix =
            |[x, y]: [Expr<'a>; 2], &bits: &f64| [x + y, ((y << bits) | (y >> (32.0 - bits))) ^ (x + y)];
        let [x, y] = ROTATIONS[(block - 1) % 2].iter().fold(words, mix);
        [x + keys[block % 3], y + keys[(block + 1) % 3] + block as f64]
    })
}
