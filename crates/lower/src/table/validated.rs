//! Ops that `XlaCompiler` lowers well, but without the checks or the treatment of NaN that eager has.

use xlarun_hlo::{BinaryOp, DType, Expr};

use super::Entry::{self, *};
use super::scatter::add_along;
use crate::call::Call;
use crate::frame::Result;

pub fn entry(op: &str) -> Option<Entry> {
    Some(match op {
        "Bincount" | "DenseBincount" => Many(|c| {
            let values = c.input(0)?;
            delegate_unless(c, c.outside(values, 0, i64::MAX))
        }),
        "ReverseSequence" => Many(|c| {
            let (lengths, longest) = (c.input(1)?, c.dims(0)?.get(c.node.int("seq_dim") as usize).copied());
            delegate_unless(c, c.outside(lengths, 0, longest.unwrap_or(0) as i64 + 1))
        }),
        "InvertPermutation" => Many(|c| {
            let (x, [_]) = c.ranked(0)?;
            delegate_unless(c, Some(add_along(x.full(0.0), x, x.full(1.0), 0)?.ne(1.0)))
        }),
        "UnravelIndex" => Many(|c| {
            let (indices, (dims, [_])) = (c.input(0)?, c.ranked(1)?);
            let is_outside = (indices.lt(0.0) | indices.ge(dims.reduce(BinaryOp::Multiply, &[0]))).any();
            delegate_unless(c, Some(is_outside | dims.le(0.0).any()))
        }),
        "SparseToDense" => Many(sparse_to_dense),
        "QuantizeAndDequantizeV2" | "QuantizeAndDequantizeV3" | "QuantizeAndDequantizeV4" => Many(|c| {
            let is_reversed = c.input(1)?.gt(c.input(2)?);
            delegate_unless(c, c.node.flag("range_given").then_some(is_reversed))
        }),
        "InTopKV2" => Many(|c| {
            let is_finite = c.ranked::<2>(0)?.0.is_finite().reduce(BinaryOp::And, &[1]);
            Ok(c.delegate()?.into_iter().map(|is_among| is_among & is_finite).collect())
        }),
        "Bucketize" => Many(|c| {
            let (x, buckets) = (c.input(0)?, c.node.list("boundaries").map_or(0, |list| list.f.len()));
            let last = c.scalar(DType::S32, buckets as f64);
            Ok(c.delegate()?.into_iter().map(|bucket| x.is_nan().select(last, bucket)).collect())
        }),
        _ => return None,
    })
}

/// Where any of `bad` holds, TensorFlow's own kernel is run on the inputs to raise its error.
fn delegate_unless<'a>(c: &mut Call<'a, '_>, bad: Option<Expr<'a>>) -> Result<Vec<Expr<'a>>> {
    let outputs = c.delegate()?;
    if let Some(bad) = bad {
        c.fail_as_kernel_does(bad, &format!("{} has an input that is out of range", c.node.op()))?;
    }
    Ok(outputs)
}

fn sparse_to_dense<'a>(c: &mut Call<'a, '_>) -> Result<Vec<Expr<'a>>> {
    let (dims, indices) = (c.sizes(1)?, c.input(0)?);
    let count = if indices.rank() == 0 { 1 } else { indices.dims()[0] };
    let indices = indices.reshape(&[count, dims.len()]).convert(DType::S64);
    let as_vector = |sizes: &[usize]| c.vector(DType::S64, sizes.iter().map(|&size| size as i64));
    let mut bad = (indices.lt(0.0) | indices.ge(as_vector(&dims))).any();
    if c.node.flag("validate_indices") && count > 1 {
        let positions = (indices * as_vector(&xlarun_hlo::strides(&dims))).reduce(BinaryOp::Add, &[1]);
        bad = bad | positions.slice(0, 1, count).le(positions.slice(0, 0, count - 1)).any();
    }
    delegate_unless(c, Some(bad))
}
