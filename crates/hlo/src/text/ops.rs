//! The names and attributes of ops.

use std::fmt;

use super::attributes::{Named, read_field, write_field};
use super::tokens::Tokens;
use super::{ParseError, Writer};
use crate::{BinaryOp, Elementwise, Op, UnaryOp};

/// Lists the variants of `Op`, then of `Elementwise`, with a name for each field.
macro_rules! ops {
    (
        $($op:ident { $($field:tt: $name:ident),* })*;
        $($elementwise:ident { $($elementwise_field:tt: $elementwise_name:ident),* })*
    ) => {
        impl Op {
            /// The op's name in the text form.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$op { .. } => stringify!($op),)*
                    $(Self::Elementwise(Elementwise::$elementwise { .. }) => stringify!($elementwise),)*
                    Self::Elementwise(Elementwise::Unary(op)) => op.name(),
                    Self::Elementwise(Elementwise::Binary(op)) => op.name(),
                }
            }
        }

        pub(super) fn write_attributes(op: &Op, writer: &mut Writer) -> fmt::Result {
            match op {
                $(Op::$op { $($field: $name),* } => { $(write_field(writer, stringify!($name), $name)?;)* })*
                $(Op::Elementwise(Elementwise::$elementwise { $($elementwise_field: $elementwise_name),* }) => {
                    $(write_field(writer, stringify!($elementwise_name), $elementwise_name)?;)*
                })*
                Op::Elementwise(Elementwise::Unary(_) | Elementwise::Binary(_)) => {}
            }
            Ok(())
        }

        pub(super) fn read(name: &str, tokens: &mut Tokens) -> Result<Op, ParseError> {
            Ok(match name {
                $(stringify!($op) => Op::$op { $($field: read_field(tokens, stringify!($name))?),* },)*
                $(stringify!($elementwise) => Op::Elementwise(Elementwise::$elementwise {
                    $($elementwise_field: read_field(tokens, stringify!($elementwise_name))?),*
                }),)*
                _ => {
                    let op = UnaryOp::named(name).map(Elementwise::Unary).or(BinaryOp::named(name).map(Elementwise::Binary));
                    Op::Elementwise(op.ok_or_else(|| tokens.unexpected("an op", name))?)
                }
            })
        }
    };
}

ops! {
    Parameter { index: index, ty: ty }
    Constant { 0: value }
    Iota { ty: ty, axis: axis }
    Reshape { 0: dims }
    Reinterpret { 0: ty }
    Transpose { 0: permutation }
    Broadcast { dims: dims, axes: axes }
    Slice { 0: axes }
    Reverse { 0: axes }
    Pad { 0: padding }
    Concatenate { 0: axis }
    DynamicSlice { 0: sizes }
    DynamicUpdateSlice {}
    Gather { indexing: indexing, slice_sizes: slice_sizes }
    Scatter { indexing: indexing, combine: combine }
    Dot { 0: axes }
    Convolution { window: window, feature_groups: feature_groups, batch_groups: batch_groups }
    Reduce { axes: axes, combine: combine }
    ReduceWindow { window: window, combine: combine }
    SelectAndScatter { window: window, select: select, scatter: scatter }
    Scan { op: op, axis: axis, exclusive: exclusive, reverse: reverse }
    Sort { axis: axis, less: less }
    TopK { 0: k }
    Fft { kind: kind, lengths: lengths }
    Cholesky {}
    TriangularSolve { lower: lower, unit_diagonal: unit_diagonal }
    Philox { distribution: distribution, ty: ty }
    While { condition: condition, body: body }
    Conditional { 0: branches }
    Print { 0: message }
    Foreign { label: label, results: results };

    Compare { 0: comparison }
    CompareTotal { 0: comparison }
    Select {}
    Convert { 0: to }
    Bitcast { 0: to }
    ReducePrecision { exponent_bits: exponent_bits, mantissa_bits: mantissa_bits }
}
