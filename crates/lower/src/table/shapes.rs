//! Ops that read shapes, and ops that rearrange or repeat whole tensors.

use xlarun_hlo::{DType, Expr, Op, Padding};

use super::Entry::{self, *};
use super::listed;
use crate::call::{Call, axis_of, size};
use crate::frame::{Result, Stop, invalid};

pub fn entry(op: &str) -> Option<Entry> {
    Some(match op {
        "Shape" | "ShapeN" => Many(|c| (0..c.inputs.len()).map(|index| shape(c, index)).collect()),
        "Rank" => One(|c| Ok(c.scalar(DType::S32, c.dims(0)?.len() as f64))),
        "Size" => One(|c| Ok(counts(c, &[c.dims(0)?.iter().product()], 0)?.reshape(&[]))),
        "Reshape" => One(reshape),
        "ExpandDims" => One(|c| {
            let x = c.input(0)?;
            Ok(x.expand(axis_of(c.int(1)?, x.rank() + 1)?))
        }),
        "Squeeze" => One(squeeze),
        "Transpose" => One(transpose),
        "ConjugateTranspose" => One(|c| Ok(transpose(c)?.conj())),
        "ReverseV2" => One(|c| {
            let x = c.input(0)?;
            let axes = c.ints(1)?.into_iter().map(|axis| axis_of(axis, x.rank()));
            Ok(x.apply(Op::Reverse(axes.collect::<Result<_>>()?), &[]))
        }),
        "Pack" => One(pack),
        "Unpack" => Many(|c| {
            let x = c.input(0)?;
            let axis = axis_of(c.node.int("axis"), x.rank())?;
            Ok((0..x.dims()[axis]).map(|index| x.at(axis, index)).collect())
        }),
        "ConcatV2" => One(concatenate),
        "Split" => Many(|c| {
            let (x, parts) = (c.input(1)?, c.node.outputs.len());
            let axis = axis_of(c.int(0)?, x.rank())?;
            split(x, axis, vec![(x.dims()[axis] / parts.max(1)) as i64; parts])
        }),
        "SplitV" => Many(|c| {
            let x = c.input(0)?;
            split(x, axis_of(c.int(2)?, x.rank())?, c.ints(1)?)
        }),
        "Pad" | "PadV2" => One(pad),
        "Roll" => One(roll),
        "Tile" => One(tile),
        "Fill" => One(|c| Ok(c.input(1)?.reshape(&[]).broadcast_to(&c.sizes(0)?))),
        "BroadcastTo" => One(|c| Ok(c.input(0)?.broadcast_to(&c.sizes(1)?))),
        "OnesLike" => One(|c| Ok(c.scalar(c.output_dtype(0)?, 1.0).broadcast_to(&c.dims(0)?))),
        "Range" => One(range),
        "OneHot" => One(one_hot),
        _ => return None,
    })
}

fn shape<'a>(c: &mut Call<'a, '_>, index: usize) -> Result<Expr<'a>> {
    let is_list = matches!(c.inputs[index], crate::item::Tree::List(_));
    counts(c, &if is_list { Vec::new() } else { c.dims(index)? }, index)
}

fn counts<'a>(c: &Call<'a, '_>, counts: &[usize], output: usize) -> Result<Expr<'a>> {
    let dtype = c.output_dtype(output)?;
    if dtype == DType::S32 && counts.iter().any(|&count| count > i32::MAX as usize) {
        return invalid("a size does not fit in 32 bits");
    }
    Ok(c.vector(dtype, counts.iter().map(|&count| count as i64)))
}

fn reshape<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let (x, wanted) = (c.input(0)?, c.ints(1)?);
    let product = |dims: &mut dyn Iterator<Item = usize>| dims.fold(1, usize::saturating_mul);
    // Zeros are left out of the division if the new shape has one.
    let has_zero = wanted.contains(&0);
    let have = product(&mut x.dims().into_iter().filter(|&dim| !has_zero || dim > 0));
    let rest = have / product(&mut wanted.iter().filter(|&&dim| dim > 0).map(|&dim| dim as usize));
    let dims =
        wanted.iter().map(|&dim| if dim == -1 { Ok(rest) } else { size(dim) }).collect::<Result<Vec<_>>>()?;
    if product(&mut dims.iter().copied()) != x.elements()
        || wanted.iter().filter(|&&dim| dim == -1).count() > 1
    {
        let (count, shape) = (x.elements(), listed(wanted, ","));
        return invalid(format!(
            "Input to reshape is a tensor with {count} values, but the requested shape is {shape}"
        ));
    }
    Ok(x.reshape(&dims))
}

fn squeeze<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let x = c.input(0)?;
    let axes = c
        .node
        .ints("squeeze_dims")
        .iter()
        .map(|&axis| axis_of(axis, x.rank()))
        .collect::<Result<Vec<_>>>()?;
    let dims = x.dims();
    if let Some(&axis) = axes.iter().find(|&&axis| dims[axis] != 1) {
        return invalid(format!(
            "Can not squeeze dim[{axis}], expected a dimension of 1, got {}",
            dims[axis]
        ));
    }
    let stays = |axis: &usize| dims[*axis] != 1 || !(axes.is_empty() || axes.contains(axis));
    Ok(x.reshape(&(0..dims.len()).filter(stays).map(|axis| dims[axis]).collect::<Vec<_>>()))
}

fn transpose<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let x = c.input(0)?;
    Ok(x.transpose(&c.ints(1)?.into_iter().map(|axis| axis_of(axis, x.rank())).collect::<Result<Vec<_>>>()?))
}

fn pack<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let first = c.input(0)?;
    let (axis, rest) = (axis_of(c.node.int("axis"), first.rank() + 1)?, c.inputs(1..c.inputs.len())?);
    Ok(first.expand(axis).concatenate(&rest.iter().map(|x| x.expand(axis)).collect::<Vec<_>>(), axis))
}

fn concatenate<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let (first, last) = (c.input(0)?, c.inputs.len() - 1);
    Ok(first.concatenate(&c.inputs(1..last)?, axis_of(c.int(last)?, first.rank())?))
}

fn split(x: Expr, axis: usize, sizes: Vec<i64>) -> Result<Vec<Expr>> {
    let length = x.dims()[axis];
    let rest =
        sizes.iter().filter(|&&size| size > 0).fold(length as i64, |rest, size| rest.saturating_sub(*size));
    let (mut parts, mut start) = (Vec::new(), 0_usize);
    for part in sizes {
        let limit = start.saturating_add(size(if part == -1 { rest } else { part })?);
        parts.push(x.slice(axis, start, limit));
        start = limit;
    }
    if start == length {
        Ok(parts)
    } else {
        invalid(format!("the parts do not add up to the axis's size, {length}"))
    }
}

fn pad<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let (x, edges) = (c.input(0)?, c.sizes(1)?);
    if c.dims(1)? != [x.rank(), 2] {
        return invalid("the paddings must have a row of two for each axis");
    }
    let filler = if c.inputs.len() > 2 { c.input(2)? } else { x.scalar(0.0) };
    let padding =
        edges.chunks(2).map(|pair| Padding { low: pair[0] as i64, high: pair[1] as i64, interior: 0 });
    Ok(x.pad(filler, &padding.collect::<Vec<_>>()))
}

/// A shift that only the run knows is left to `XlaCompiler`.
fn roll<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    if !c.is_static(1) || c.dims(1)? != c.dims(2)? || c.dims(1)?.len() > 1 {
        return Err(Stop::Delegate);
    }
    let x = c.input(0)?;
    c.ints(1)?.into_iter().zip(c.ints(2)?).try_fold(x, |x, (shift, axis)| {
        let axis = axis_of(axis, x.rank())?;
        let length = x.dims()[axis];
        let kept = length - shift.rem_euclid(length.max(1) as i64) as usize;
        Ok(x.slice(axis, kept, length).concatenate(&[x.slice(axis, 0, kept)], axis))
    })
}

fn tile<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let (x, multiples) = (c.input(0)?, c.sizes(1)?);
    let dims = x.dims();
    if multiples.len() != dims.len() {
        return invalid("there must be a multiple for each axis");
    }
    let tiled: Vec<_> =
        dims.iter().zip(&multiples).map(|(dim, multiple)| dim.saturating_mul(*multiple)).collect();
    if dims.iter().zip(&multiples).all(|(&dim, &multiple)| dim == 1 || multiple == 1) {
        return Ok(x.broadcast_to(&tiled));
    }
    let interleaved: Vec<_> =
        dims.iter().zip(&multiples).flat_map(|(&dim, &multiple)| [multiple, dim]).collect();
    Ok(x.broadcast(&interleaved, &Vec::from_iter((0..dims.len()).map(|axis| 2 * axis + 1))).reshape(&tiled))
}

fn range<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let dtype = c.output_dtype(0)?;
    if dtype.is_integer()
        && let (start, limit, 1) = (c.int(0)?, c.int(1)?, c.int(2)?)
        && let Some(length) = limit.checked_sub(start).and_then(|length| usize::try_from(length).ok())
    {
        let positions = c.scalar(dtype, 0.0).broadcast_to(&[length]).iota(dtype, 0);
        return Ok(if start == 0 { positions } else { positions + c.vector(dtype, [start]).reshape(&[]) });
    }
    let bounds = (0..3)
        .map(|index| c.symbol(index).and_then(|symbol| c.lowering.demand(symbol)))
        .collect::<Result<_>>()?;
    let values = c.lowering.fold(c.node, bounds)?.pop().ok_or(Stop::Delegate)?;
    Ok(c.constant(values))
}

fn one_hot<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let indices = c.input(0)?;
    let indices = if indices.dtype().bytes() < 4 { indices.convert(DType::S32) } else { indices };
    let (axis, mut dims) = (axis_of(c.node.int("axis"), indices.rank() + 1)?, indices.dims());
    dims.insert(axis, size(c.int(1)?)?);
    let indices = indices.repeat(&dims, axis);
    Ok(indices.eq(indices.iota(indices.dtype(), axis)).select(c.ranked::<0>(2)?.0, c.ranked::<0>(3)?.0))
}
