//! Slices, their gradients, and assignments to them. An index may be computed at run time.

use xlarun_hlo::{DType, Expr, Op, Padding, SliceAxis};

use super::Entry::{self, *};
use crate::call::{Call, size};
use crate::frame::{Result, invalid};
use crate::tensors::integers;

pub fn entry(op: &str) -> Option<Entry> {
    Some(match op {
        "Slice" => One(slice),
        "StridedSlice" => One(|c| {
            let x = c.input(0)?;
            Ok(Selection::parse(c, &x.dims())?.read(x))
        }),
        "StridedSliceGrad" => One(|c| {
            let (dims, dy) = (c.sizes(0)?, c.input(4)?);
            let selection = Selection::parse(c, &dims)?;
            Ok(if selection.offsets.is_none() {
                selection.spread(dy, &dims)
            } else {
                selection.write(dy.scalar(0.0).broadcast_to(&dims), dy)
            })
        }),
        "TensorStridedSliceUpdate" => One(|c| {
            let (x, new) = (c.input(0)?, c.input(4)?);
            Ok(Selection::parse(c, &x.dims())?.write(x, new))
        }),
        "ResourceStridedSliceAssign" => Many(|c| {
            let (cell, new) = (c.variable(0)?, c.input(4)?);
            let old = c.read(cell);
            let selection = Selection::parse(c, &old.dims())?;
            let new = c.is_sound().map_or(new, |sound| sound.select(new, selection.read(old)));
            c.overwrite(cell, selection.write(old, new)).map(|()| Vec::new())
        }),
        _ => return None,
    })
}

/// One element of a vector of positions.
enum Position<'a> {
    Known(i64),
    Runtime(Expr<'a>),
}

fn position<'a>(c: &mut Call<'a, '_>, input: usize, at: usize) -> Result<Position<'a>> {
    let (symbol, at) = c
        .stacked(input)
        .and_then(|parts| parts.get(at).copied())
        .map_or((c.symbol(input)?, at), |part| (part, 0));
    Ok(match c.lowering.known(symbol) {
        Some(literal) => Position::Known(literal.integer(at) as i64),
        None => {
            let positions = c.load(symbol);
            Position::Runtime(if positions.rank() == 0 { positions } else { positions.at(0, at) })
        }
    })
}

/// One element of a vector of positions, which the op cannot be compiled without.
fn bound(c: &mut Call, input: usize, at: usize) -> Result<i64> {
    match c.stacked(input) {
        Some(parts) => Ok(c.ints_of(parts[at])?[0]),
        None => Ok(c.ints(input)?[at]),
    }
}

fn slice<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let (x, wanted) = (c.input(0)?, c.ints(2)?);
    if c.dims(1)? != [x.rank()] || wanted.len() != x.rank() {
        return invalid("there must be a start and a size for each axis");
    }
    let (mut ranges, mut starts, mut sizes) = (Vec::new(), Vec::new(), Vec::new());
    for (axis, (dim, length)) in x.dims().into_iter().zip(wanted).enumerate() {
        let start = if length == -1 { Position::Known(bound(c, 1, axis)?) } else { position(c, 1, axis)? };
        match start {
            Position::Known(start) => {
                let length = size(if length == -1 { (dim as i64).saturating_sub(start) } else { length })?;
                ranges.push(SliceAxis::range(size(start)?, size(start)? + length));
                starts.push(c.scalar(DType::S32, 0.0));
                sizes.push(length);
            }
            Position::Runtime(start) => {
                sizes.push(size(length)?);
                if let Some(bad) = c.outside(start, 0, dim as i64 - length + 1) {
                    c.check(bad, "a slice is out of bounds", &[start], move |tensors| {
                        match integers(&tensors[0])[0] {
                            start if (0..=dim as i64).contains(&start) => {
                                format!(
                                    "Expected size[{axis}] in [0, {}], but got {length}",
                                    dim as i64 - start
                                )
                            }
                            start => format!("Expected begin[{axis}] in [0, {dim}], but got {start}"),
                        }
                    });
                }
                ranges.push(SliceAxis::range(0, dim));
                starts.push(start);
            }
        }
    }
    let x = x.apply(Op::Slice(ranges), &[]);
    Ok(if x.dims() == sizes { x } else { x.apply(Op::DynamicSlice(sizes), &starts) })
}

/// What a strided slice picks: `counts` elements along each axis.
struct Selection<'a> {
    /// Ascending. An axis that is indexed at run time has the range `0..1`.
    ranges: Vec<SliceAxis>,
    counts: Vec<usize>,
    reversed: Vec<usize>,
    /// What to add to the ranges at run time.
    offsets: Option<Vec<Expr<'a>>>,
    result: Vec<usize>,
}

impl<'a> Selection<'a> {
    /// From the node's masks and its inputs 1 to 3.
    fn parse(c: &mut Call<'a, '_>, dims: &[usize]) -> Result<Self> {
        let (node, strides) = (c.node, c.ints(3)?);
        if c.dims(1)? != [strides.len()]
            || c.dims(2)? != [strides.len()]
            || strides.len() > 31
            || strides.contains(&0)
        {
            return invalid(
                "begin, end and strides must be vectors of one length, and no stride may be zero",
            );
        }
        let has = |mask: &str, at: usize| node.int(mask) >> at & 1 == 1;
        let takes_axis = |at: &usize| !has("ellipsis_mask", *at) && !has("new_axis_mask", *at);
        let Some(mut skipped) = dims.len().checked_sub((0..strides.len()).filter(takes_axis).count()) else {
            return invalid(format!("Index out of range: the input has only {} dims", dims.len()));
        };
        let mut selection =
            Self { ranges: vec![], counts: vec![], reversed: vec![], offsets: None, result: vec![] };
        for (at, &stride) in strides.iter().enumerate() {
            if has("ellipsis_mask", at) {
                selection.take_whole(dims, std::mem::take(&mut skipped));
            } else if has("new_axis_mask", at) {
                selection.result.push(1);
            } else if has("shrink_axis_mask", at) {
                let index = position(c, 1, at)?;
                selection.take_one(c, dims, index)?;
            } else {
                let begin = if has("begin_mask", at) { None } else { Some(bound(c, 1, at)?) };
                let end = if has("end_mask", at) { None } else { Some(bound(c, 2, at)?) };
                selection.take_range(dims, begin, end, stride);
            }
        }
        selection.take_whole(dims, skipped);
        Ok(selection)
    }

    fn take_whole(&mut self, dims: &[usize], axes: usize) {
        (0..axes).for_each(|_| self.take_range(dims, None, None, 1));
    }

    fn take_range(&mut self, dims: &[usize], begin: Option<i64>, end: Option<i64>, stride: i64) {
        let (axis, step) = (self.ranges.len(), stride.unsigned_abs() as usize);
        let dim = dims[axis] as i64;
        let (first, last) = if stride > 0 { (0, dim) } else { (dim - 1, -1) };
        let clamped = |bound: i64| {
            (if bound < 0 { bound + dim } else { bound }).clamp(first.min(last), first.max(last))
        };
        let (begin, end) = (begin.map_or(first, clamped), end.map_or(last, clamped));
        let count = (((end - begin) * stride.signum()).max(0) as usize).div_ceil(step);
        let span = if count == 0 { 0 } else { (count - 1) * step + 1 };
        let start = if count == 0 {
            0
        } else if stride > 0 {
            begin as usize
        } else {
            begin as usize + 1 - span
        };
        self.ranges.push(SliceAxis { start, limit: start + span, stride: if count > 1 { step } else { 1 } });
        self.reversed.extend((stride < 0 && count > 1).then_some(axis));
        self.counts.push(count);
        self.result.push(count);
    }

    fn take_one(&mut self, c: &mut Call<'a, '_>, dims: &[usize], index: Position<'a>) -> Result<()> {
        let axis = self.ranges.len();
        let dim = dims[axis] as i64;
        let complain = move |index: i64| format!("slice index {index} of dimension {axis} out of bounds.");
        let start = match index {
            Position::Known(index) if (-dim..dim).contains(&index) => index.rem_euclid(dim) as usize,
            Position::Known(index) => return invalid(complain(index)),
            Position::Runtime(mut index) => {
                if let Some(bad) = c.outside(index, -dim, dim) {
                    c.check(bad, "a slice index is out of bounds", &[index], move |tensors| {
                        complain(integers(&tensors[0])[0])
                    });
                }
                if c.outside(index, 0, i64::MAX).is_some() {
                    index = index.lt(0.0).select(index + dim as f64, index);
                }
                self.offsets.get_or_insert_with(|| vec![index.scalar(0.0); dims.len()])[axis] = index;
                0
            }
        };
        self.ranges.push(SliceAxis::range(start, start + 1));
        self.counts.push(1);
        Ok(())
    }

    fn starts(&self, x: Expr<'a>) -> Vec<Expr<'a>> {
        let start =
            |(axis, range): (usize, &SliceAxis)| match self.offsets.as_ref().map(|offsets| offsets[axis]) {
                Some(offset) if !offset.is_always(0.0) => offset,
                _ => x.build(|b| b.scalar(DType::S64, range.start as f64)),
            };
        self.ranges.iter().enumerate().map(start).collect()
    }

    /// The smallest box that holds the selection, and the selection within it.
    fn in_box(&self) -> (Vec<usize>, Self) {
        let ranges: Vec<_> =
            self.ranges.iter().map(|r| SliceAxis { start: 0, limit: r.limit - r.start, ..*r }).collect();
        let (counts, reversed, result) = (self.counts.clone(), self.reversed.clone(), self.result.clone());
        (
            ranges.iter().map(|range| range.limit).collect(),
            Self { ranges, counts, reversed, offsets: None, result },
        )
    }

    fn oriented(&self, x: Expr<'a>) -> Expr<'a> {
        if self.reversed.is_empty() { x } else { x.apply(Op::Reverse(self.reversed.clone()), &[]) }
    }

    fn read(&self, x: Expr<'a>) -> Expr<'a> {
        if self.offsets.is_some() {
            let (dims, within) = self.in_box();
            return within.read(x.apply(Op::DynamicSlice(dims), &self.starts(x)));
        }
        let picked = if self.counts == x.dims() { x } else { x.apply(Op::Slice(self.ranges.clone()), &[]) };
        self.oriented(picked).reshape(&self.result)
    }

    /// A tensor of `dims` that holds `values` in the selection and zeros elsewhere.
    fn spread(&self, values: Expr<'a>, dims: &[usize]) -> Expr<'a> {
        let padding = self.ranges.iter().zip(dims).map(|(range, &dim)| Padding {
            low: range.start as i64,
            high: (dim - range.limit) as i64,
            interior: range.stride - 1,
        });
        self.oriented(values.broadcast_to(&self.result).reshape(&self.counts))
            .pad(0.0, &padding.collect::<Vec<_>>())
    }

    fn write(&self, x: Expr<'a>, values: Expr<'a>) -> Expr<'a> {
        let ((dims, within), starts) = (self.in_box(), self.starts(x));
        let mut update = within.spread(values, &dims);
        if dims != self.counts {
            let is_selected = within.spread(x.build(|b| b.scalar(DType::Pred, 1.0)), &dims);
            update = is_selected.select(update, x.apply(Op::DynamicSlice(dims), &starts));
        }
        x.apply(Op::DynamicUpdateSlice, &[&[update], &starts[..]].concat())
    }
}
