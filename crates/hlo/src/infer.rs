//! The typing rule of every op. An instruction that passes touches nothing outside its tensors.

use crate::{BinaryOp, DType, DotAxes, FftKind, Indexing, Op, Region, TensorType, WindowAxis};

/// The largest tensor, so that no size or offset overflows.
const MAX_BYTES: usize = 1 << 48;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TypeError(pub String);

type Rule<T> = Result<T, &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Rule<()> {
    holds.then_some(()).ok_or(otherwise)
}

/// The types of the results of `op` on such operands.
pub fn infer(op: &Op, operands: &[&TensorType]) -> Result<Vec<TensorType>, TypeError> {
    let fits = |ty: &TensorType| {
        let bytes = ty.dims.iter().try_fold(ty.dtype.bytes(), |bytes, &dim| bytes.checked_mul(dim.max(1)));
        bytes.is_some_and(|bytes| bytes <= MAX_BYTES)
    };
    let checked = results(op, operands).and_then(|types| {
        require(types.iter().all(fits), "the result would be larger than 2^48 bytes").map(|()| types)
    });
    checked.map_err(|reason| {
        let name = match op {
            Op::Elementwise(op) => format!("{op:?}"),
            _ => format!("{op:?}").chars().take_while(char::is_ascii_alphanumeric).collect(),
        };
        let operands: Vec<_> = operands.iter().map(ToString::to_string).collect();
        TypeError(format!("{name} of ({}): {reason}", operands.join(", ")))
    })
}

fn results(op: &Op, operands: &[&TensorType]) -> Rule<Vec<TensorType>> {
    let is_flag = |ty: &TensorType| *ty == TensorType::scalar(DType::Pred);
    let with_dims = |tensors: &[&TensorType], dims: Vec<usize>| {
        tensors.iter().map(|x| TensorType::new(x.dtype, dims.clone())).collect()
    };
    match (op, operands) {
        (Op::Scatter { indexing, combine }, [_, _, _, ..]) if operands.len() % 2 == 1 => {
            let (tensors, rest) = operands.split_at(operands.len() / 2);
            scatter(indexing, tensors, rest[0], &rest[1..])?;
            combiner(combine, tensors)?;
            Ok(owned(tensors))
        }
        (Op::Reduce { axes, combine }, [x, _, ..]) => {
            require(distinct(axes, x.rank()), "bad axes")?;
            let kept = (0..x.rank()).filter(|axis| !axes.contains(axis)).map(|axis| x.dims[axis]);
            Ok(with_dims(reduced(combine, operands)?, kept.collect()))
        }
        (Op::ReduceWindow { window, combine }, [x, _, ..]) => {
            Ok(with_dims(reduced(combine, operands)?, windows(window, &x.dims)?))
        }
        (Op::Sort { axis, less }, [x, ..]) => {
            require(*axis < x.rank() && same_dims(operands), "bad axis, or dimensions that differ")?;
            scalar_region(less, operands.iter().flat_map(|x| [x.dtype; 2]), [DType::Pred])?;
            Ok(owned(operands))
        }
        (Op::TopK(k), [x]) => {
            let (length, rows) = x.dims.split_last().ok_or("a scalar has no axis")?;
            require(k <= length && !x.dtype.is_complex(), "k is too large, or the type has no order")?;
            Ok([x.dtype, DType::S32].map(|dtype| TensorType::new(dtype, [rows, &[*k]].concat())).into())
        }
        (Op::While { condition, body }, _) => {
            let (carried, all) = (body.types(body.results()), owned(operands));
            require(takes(condition, operands) && takes(body, operands), "a region takes other types")?;
            require(all.starts_with(&carried), "the body changes the type of a carried value")?;
            let decides = matches!(condition.results(), [flag] if is_flag(condition.ty(*flag)));
            require(decides, "the condition must return one predicate").map(|()| carried)
        }
        (Op::Conditional(branches), [index, arguments @ ..]) => {
            require(**index == TensorType::scalar(DType::S32), "the index must be an s32 scalar")?;
            let types = branches.first().map(|first| first.types(first.results())).ok_or("no branches")?;
            let agree = |branch: &Region| takes(branch, arguments) && branch.types(branch.results()) == types;
            require(branches.iter().all(agree), "the branches' types differ").map(|()| types)
        }
        (Op::Print(_), [flag, ..]) if is_flag(flag) => Ok(Vec::new()),
        (Op::Foreign { results, .. }, &[flag, ..]) if is_flag(flag) => {
            Ok([std::slice::from_ref(flag), results].concat())
        }
        _ => Ok(vec![single_result(op, operands)?]),
    }
}

fn single_result(op: &Op, operands: &[&TensorType]) -> Rule<TensorType> {
    match (op, operands) {
        (Op::Parameter { ty, .. }, []) => Ok(ty.clone()),
        (Op::Constant(literal), []) => {
            let bytes =
                literal.ty.dims.iter().try_fold(literal.ty.dtype.bytes(), |n, &dim| n.checked_mul(dim));
            require(bytes == Some(literal.bytes.len()), "the data has the wrong size")?;
            Ok(literal.ty.clone())
        }
        (Op::Iota { ty, axis }, []) => require(*axis < ty.rank(), "bad axis").map(|()| ty.clone()),
        (Op::Elementwise(op), [x, ..]) => {
            require(same_dims(operands), "the dimensions differ")?;
            let dtypes: Vec<_> = operands.iter().map(|x| x.dtype).collect();
            Ok(TensorType::new(op.result(&dtypes).ok_or("not defined on these types")?, x.dims.clone()))
        }
        (Op::Reinterpret(ty), [x]) => {
            require(product(&ty.dims).saturating_mul(ty.dtype.bytes()) == x.bytes(), "the sizes differ")?;
            Ok(ty.clone())
        }
        (Op::Fft { kind, lengths }, [x]) => fft(*kind, lengths, x),
        (Op::Philox { distribution, ty }, [key, counter]) => {
            let words = |count| TensorType::new(DType::U64, [count]);
            require(**key == words(1) && **counter == words(2), "needs a u64[1] key and a u64[2] counter")?;
            require(distribution.supports(ty.dtype), "not defined on this type").map(|()| ty.clone())
        }
        (_, [x, ..]) => Ok(TensorType::new(x.dtype, dims_of_same_dtype(op, x, &operands[1..])?)),
        _ => Err("wrong operands"),
    }
}

/// The result's dimensions, for ops whose result has the element type of `x`, their first operand.
fn dims_of_same_dtype(op: &Op, x: &TensorType, rest: &[&TensorType]) -> Rule<Vec<usize>> {
    let rank = x.rank();
    let unchanged = |holds, otherwise| require(holds, otherwise).map(|()| x.dims.clone());
    let is_square = rank >= 2 && x.dims[rank - 1] == x.dims[rank - 2] && x.dtype.real().is_float();
    match (op, rest) {
        (Op::Reshape(dims), []) => {
            require(product(dims) == x.elements(), "the sizes differ").map(|()| dims.clone())
        }
        (Op::Transpose(permutation), []) => {
            require(permutation.len() == rank && distinct(permutation, rank), "not a permutation")?;
            Ok(permutation.iter().map(|&axis| x.dims[axis]).collect())
        }
        (Op::Broadcast { dims, axes }, []) => {
            require(axes.len() == rank && distinct(axes, dims.len()), "bad axes")?;
            let stretches = axes.iter().zip(&x.dims).all(|(&axis, &dim)| dim == 1 || dim == dims[axis]);
            require(stretches, "the dimensions are incompatible").map(|()| dims.clone())
        }
        (Op::Slice(axes), []) if axes.len() == rank => (axes.iter().zip(&x.dims))
            .map(|(axis, &dim)| {
                require(axis.start <= axis.limit && axis.limit <= dim && axis.stride > 0, "out of bounds")?;
                Ok((axis.limit - axis.start).div_ceil(axis.stride))
            })
            .collect(),
        (Op::Reverse(axes), []) => unchanged(distinct(axes, rank), "bad axes"),
        (Op::Pad(padding), [filler]) if padding.len() == rank && **filler == TensorType::scalar(x.dtype) => {
            let padded = padding.iter().zip(&x.dims).map(|(padding, &dim)| padding.apply(dim));
            padded.map(|dim| usize::try_from(dim).map_err(|_| "a dimension would be out of range")).collect()
        }
        (&Op::Concatenate(axis), _) if axis < rank => {
            let mut dims = x.dims.clone();
            for other in rest {
                let lines_up =
                    other.rank() == rank && (0..rank).all(|i| i == axis || other.dims[i] == dims[i]);
                require(other.dtype == x.dtype && lines_up, "the types are incompatible")?;
                dims[axis] = dims[axis].saturating_add(other.dims[axis]);
            }
            Ok(dims)
        }
        (Op::DynamicSlice(sizes), starts) => dynamic_window(x, sizes, starts).map(|()| sizes.clone()),
        (Op::DynamicUpdateSlice, [update, starts @ ..]) if update.dtype == x.dtype => {
            dynamic_window(x, &update.dims, starts).map(|()| x.dims.clone())
        }
        (Op::Gather { indexing, slice_sizes }, [indices]) => {
            require(within(slice_sizes, &x.dims), "the slice does not fit")?;
            let axes = indexing.operand_window_axes(rank);
            require((0..rank).all(|i| axes.contains(&i) || slice_sizes[i] <= 1), "a collapsed axis is wide")?;
            let dims = windowed_dims(
                indexing,
                x,
                indices,
                &axes.iter().map(|&i| slice_sizes[i]).collect::<Vec<_>>(),
            )?;
            require(product(&dims) == 0 || x.elements() > 0, "there is nothing to gather from").map(|()| dims)
        }
        (Op::Dot(axes), [y]) if y.dtype == x.dtype => dot(axes, x, y),
        (&Op::Convolution { ref window, feature_groups, batch_groups }, [filter])
            if filter.dtype == x.dtype =>
        {
            let spatial = window.len();
            require(rank == spatial + 2 && filter.rank() == rank, "the ranks do not match the window")?;
            require(
                window.iter().zip(&filter.dims).all(|(axis, &dim)| axis.size == dim),
                "wrong window size",
            )?;
            let (inputs, outputs) = (filter.dims[spatial], filter.dims[spatial + 1]);
            let groups = feature_groups.saturating_mul(batch_groups);
            let divides = feature_groups.min(batch_groups) == 1
                && inputs.saturating_mul(feature_groups) == x.dims[rank - 1]
                && outputs.is_multiple_of(groups)
                && x.dims[0].is_multiple_of(batch_groups);
            require(divides, "the features do not match the filter and its groups")?;
            Ok([vec![x.dims[0] / batch_groups], windows(window, &x.dims[1..=spatial])?, vec![outputs]]
                .concat())
        }
        (Op::SelectAndScatter { window, select, scatter }, [source, initial]) => {
            scalar_region(select, [x.dtype; 2], [DType::Pred])?;
            combiner(scatter, &[x])?;
            let expected = [TensorType::new(x.dtype, windows(window, &x.dims)?), TensorType::scalar(x.dtype)];
            unchanged(owned(&[source, initial]) == expected, "the source does not match the windows")
        }
        (Op::Scan { op, axis, .. }, []) => {
            use BinaryOp::*;
            unchanged(*axis < rank && matches!(op, Add | Multiply | Maximum | Minimum), "bad axis or op")
        }
        (Op::Cholesky, []) => unchanged(is_square, "needs square matrices of floats"),
        (Op::TriangularSolve { .. }, [b]) => {
            require(is_square && b.dtype == x.dtype && b.rank() == rank, "needs square matrices of floats")?;
            require(b.dims[..rank - 1] == x.dims[..rank - 1], "the dimensions differ")
                .map(|()| b.dims.clone())
        }
        _ => Err("wrong operands"),
    }
}

fn owned(types: &[&TensorType]) -> Vec<TensorType> {
    types.iter().map(|&ty| ty.clone()).collect()
}

fn product(dims: &[usize]) -> usize {
    dims.iter().fold(1, |product, &dim| product.saturating_mul(dim))
}

fn distinct(axes: &[usize], rank: usize) -> bool {
    axes.iter().enumerate().all(|(i, axis)| *axis < rank && !axes[..i].contains(axis))
}

fn same_dims(types: &[&TensorType]) -> bool {
    types.iter().all(|ty| ty.dims == types[0].dims)
}

fn within(sizes: &[usize], dims: &[usize]) -> bool {
    sizes.len() == dims.len() && sizes.iter().zip(dims).all(|(size, dim)| size <= dim)
}

fn takes(region: &Region, types: &[&TensorType]) -> bool {
    region.parameters().iter().map(|&parameter| region.ty(parameter)).eq(types.iter().copied())
}

fn scalar_region(
    region: &Region,
    parameters: impl IntoIterator<Item = DType>,
    results: impl IntoIterator<Item = DType>,
) -> Rule<()> {
    let matches =
        region.types(region.parameters()).into_iter().eq(parameters.into_iter().map(TensorType::scalar))
            && region.types(region.results()).into_iter().eq(results.into_iter().map(TensorType::scalar));
    require(matches, "the region has the wrong type")
}

fn combiner(combine: &Region, tensors: &[&TensorType]) -> Rule<()> {
    let dtypes = || tensors.iter().map(|x| x.dtype);
    require(same_dims(tensors), "the dimensions differ")?;
    scalar_region(combine, dtypes().chain(dtypes()), dtypes())
}

/// The tensors of a reduction, without their initial values.
fn reduced<'a>(combine: &Region, operands: &'a [&'a TensorType]) -> Rule<&'a [&'a TensorType]> {
    let (tensors, initial) = operands.split_at(operands.len() / 2);
    let scalars = tensors.iter().map(|x| TensorType::scalar(x.dtype));
    require(scalars.eq(owned(initial)), "each tensor needs a scalar initial value of its type")?;
    combiner(combine, tensors).map(|()| tensors)
}

/// How many windows fit along each axis.
fn windows(window: &[WindowAxis], dims: &[usize]) -> Rule<Vec<usize>> {
    require(window.len() == dims.len(), "the window has the wrong rank")?;
    let count = |(axis, &dim): (&WindowAxis, &usize)| {
        let sane = 1..=MAX_BYTES;
        require(sane.contains(&axis.stride) && sane.contains(&axis.dilation), "bad stride or dilation")?;
        let padded = axis.padding.apply(dim);
        require(padded <= MAX_BYTES as i128 && axis.size <= MAX_BYTES, "the window is too large")?;
        let span = ((axis.size as i128 - 1) * axis.dilation as i128 + 1).max(0);
        Ok(if padded < span.max(1) { 0 } else { (padded - span) as usize / axis.stride + 1 })
    };
    window.iter().zip(dims).map(count).collect()
}

fn dynamic_window(x: &TensorType, sizes: &[usize], starts: &[&TensorType]) -> Rule<()> {
    require(within(sizes, &x.dims), "the slice does not fit")?;
    let scalars = starts.iter().all(|start| start.dims.is_empty() && start.dtype.is_integer());
    require(scalars && starts.len() == x.rank(), "each axis needs an integer scalar start")
}

/// The dimensions of a gather's result or a scatter's updates, for windows of these sizes.
fn windowed_dims(
    indexing: &Indexing,
    x: &TensorType,
    indices: &TensorType,
    sizes: &[usize],
) -> Rule<Vec<usize>> {
    let (&width, outer) = indices.dims.split_last().ok_or("the indices need an axis of index vectors")?;
    let (batched, index_batched): (Vec<_>, Vec<_>) = indexing.batch_axes.iter().copied().unzip();
    let rank = outer.len() + sizes.len();
    let valid = indices.dtype.is_integer()
        && width == indexing.indexed_axes.len()
        && distinct(&[&indexing.indexed_axes[..], &batched].concat(), x.rank())
        && distinct(&[&indexing.collapsed_axes[..], &batched].concat(), x.rank())
        && distinct(&index_batched, outer.len())
        && indexing.batch_axes.iter().all(|&(axis, index_axis)| x.dims[axis] == outer[index_axis])
        && indexing.window_axes.len() == sizes.len()
        && sizes.len() == indexing.operand_window_axes(x.rank()).len()
        && indexing.window_axes.is_sorted()
        && distinct(&indexing.window_axes, rank);
    require(valid, "bad indexing")?;
    let (mut sizes, mut outer) = (sizes.iter(), outer.iter());
    let next = |axis| if indexing.window_axes.contains(&axis) { sizes.next() } else { outer.next() };
    Ok((0..rank).filter_map(next).copied().collect())
}

fn scatter(
    indexing: &Indexing,
    tensors: &[&TensorType],
    indices: &TensorType,
    updates: &[&TensorType],
) -> Rule<()> {
    let x = tensors[0];
    let sizes: Vec<_> =
        indexing.window_axes.iter().filter_map(|&axis| updates[0].dims.get(axis)).copied().collect();
    let dims = windowed_dims(indexing, x, indices, &sizes)?;
    let room: Vec<_> = indexing.operand_window_axes(x.rank()).iter().map(|&axis| x.dims[axis]).collect();
    require(within(&sizes, &room), "the window does not fit")?;
    let expected = tensors.iter().map(|x| TensorType::new(x.dtype, dims.clone()));
    require(expected.eq(owned(updates)), "the updates do not match the indices")
}

fn dot(axes: &DotAxes, x: &TensorType, y: &TensorType) -> Rule<Vec<usize>> {
    let (left, right): (Vec<_>, Vec<_>) = axes.batch.iter().chain(&axes.contracting).copied().unzip();
    require(distinct(&left, x.rank()) && distinct(&right, y.rank()), "bad axes")?;
    require(left.iter().zip(&right).all(|(&l, &r)| x.dims[l] == y.dims[r]), "paired dimensions differ")?;
    let from_left =
        axes.batch.iter().map(|pair| pair.0).chain(axes.free(0, x.rank())).map(|axis| x.dims[axis]);
    Ok(from_left.chain(axes.free(1, y.rank()).into_iter().map(|axis| y.dims[axis])).collect())
}

fn fft(kind: FftKind, lengths: &[usize], x: &TensorType) -> Rule<TensorType> {
    require((1..=x.rank()).contains(&lengths.len()), "bad number of axes")?;
    let full = [&x.dims[..x.rank() - lengths.len()], lengths].concat();
    let mut half = full.clone();
    let last = &mut half[x.rank() - 1];
    *last = if *last == 0 { 0 } else { *last / 2 + 1 };
    let (real, complex) = (x.dtype.real(), x.dtype.real().complex().ok_or("not defined on this type")?);
    let (from, to) = match kind {
        FftKind::Forward | FftKind::Inverse => {
            (TensorType::new(complex, full.clone()), TensorType::new(complex, full))
        }
        FftKind::ForwardReal => (TensorType::new(real, full), TensorType::new(complex, half)),
        FftKind::InverseReal => (TensorType::new(complex, half), TensorType::new(real, full)),
    };
    require(*x == from, "the operand does not match the lengths").map(|()| to)
}
