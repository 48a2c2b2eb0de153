//! What an instruction does. Ops named after XLA's mean what XLA's do.

use crate::{BinaryOp, DType, Elementwise, Literal, Region, TensorType};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Parameter {
        index: usize,
        ty: TensorType,
    },
    Constant(Literal),
    Iota {
        ty: TensorType,
        axis: usize,
    },
    Elementwise(Elementwise),

    Reshape(Vec<usize>),
    /// The operand's bytes as another type of the same total size.
    Reinterpret(TensorType),
    /// Result axis `i` is operand axis `permutation[i]`.
    Transpose(Vec<usize>),
    /// Operand axis `i` becomes result axis `axes[i]`, and has its size or size 1.
    Broadcast {
        dims: Vec<usize>,
        axes: Vec<usize>,
    },
    Slice(Vec<SliceAxis>),
    Reverse(Vec<usize>),
    /// Operands: tensor, scalar filler.
    Pad(Vec<Padding>),
    Concatenate(usize),
    /// Operands: tensor, a scalar start for each axis. Starts are clamped so that the slice fits.
    DynamicSlice(Vec<usize>),
    /// Operands: tensor, update, a scalar start for each axis. Starts are clamped.
    DynamicUpdateSlice,
    /// Operands: tensor, indices. Starts are clamped.
    Gather {
        indexing: Indexing,
        slice_sizes: Vec<usize>,
    },
    /// Operands: N tensors, indices, N updates. `combine` takes N old elements, then N updates.
    /// Updates apply in order, and a window that does not fit is skipped whole.
    Scatter {
        indexing: Indexing,
        combine: Region,
    },

    /// The result's axes are the batch axes, then the other axes of the left and right operands.
    Dot(DotAxes),
    /// Operands: input `[batch, spatial.., feature]`, filter `[spatial.., in, out]`. The result is laid
    /// out like the input.
    Convolution {
        window: Vec<WindowAxis>,
        feature_groups: usize,
        batch_groups: usize,
    },
    /// Operands: N tensors, N scalar initial values. `combine` takes N accumulators, then N elements.
    Reduce {
        axes: Vec<usize>,
        combine: Region,
    },
    /// Operands as for `Reduce`. Padding holds the initial values.
    ReduceWindow {
        window: Vec<WindowAxis>,
        combine: Region,
    },
    /// Operands: tensor, source, scalar initial value.
    SelectAndScatter {
        window: Vec<WindowAxis>,
        select: Region,
        scatter: Region,
    },

    /// Running `Add`, `Multiply`, `Maximum` or `Minimum`.
    Scan {
        op: BinaryOp,
        axis: usize,
        exclusive: bool,
        reverse: bool,
    },
    /// Stable. `less` takes the left and right elements of each operand in turn.
    Sort {
        axis: usize,
        less: Region,
    },
    /// The `k` largest values along the last axis in descending order, and their `s32` positions.
    /// Equal values keep their order.
    TopK(usize),
    /// Transforms the last `lengths.len()` axes.
    Fft {
        kind: FftKind,
        lengths: Vec<usize>,
    },
    /// The lower factor of the lower triangle, with zeros above. NaN if it is not positive definite.
    Cholesky,
    /// Operands: `a`, `b`. Solves `a x = b`, reading one triangle of `a`.
    TriangularSolve {
        lower: bool,
        unit_diagonal: bool,
    },
    /// Operands: key `u64[1]`, counter `u64[2]`. TensorFlow's Philox stream for the distribution.
    Philox {
        distribution: Distribution,
        ty: TensorType,
    },

    /// Operands: the carried values, then values that every turn sees unchanged. Both regions take
    /// all of them, and `body` returns the carried ones, as does the loop.
    While {
        condition: Region,
        body: Region,
    },
    /// Operands: an `s32` scalar that picks a branch (the last, if out of range), then the values
    /// that every branch takes.
    Conditional(Vec<Region>),

    /// Operands: a scalar predicate, then tensors. Hands the tensors to the host if it is true.
    Print(String),
    /// Operands: a scalar predicate, then tensors. If it is true, the host computes `results` from the
    /// tensors. Before those comes a scalar predicate that says whether it tried and failed.
    Foreign {
        label: String,
        results: Vec<TensorType>,
    },
}

impl Op {
    /// Whether the op must run, in order, even if nothing uses its results.
    pub fn has_effect(&self) -> bool {
        matches!(self, Self::Print(_) | Self::Foreign { .. })
            || self.regions().any(|region| region.has_effect())
    }

    pub fn regions(&self) -> impl Iterator<Item = &Region> {
        let (first, rest) = match self {
            Self::Scatter { combine: only, .. }
            | Self::Reduce { combine: only, .. }
            | Self::ReduceWindow { combine: only, .. }
            | Self::Sort { less: only, .. } => (Some(only), &[][..]),
            Self::SelectAndScatter { select: first, scatter: second, .. }
            | Self::While { condition: first, body: second } => (Some(first), std::slice::from_ref(second)),
            Self::Conditional(branches) => (None, &branches[..]),
            _ => (None, &[][..]),
        };
        first.into_iter().chain(rest)
    }

    pub fn regions_mut(&mut self) -> Vec<&mut Region> {
        match self {
            Self::Scatter { combine: only, .. }
            | Self::Reduce { combine: only, .. }
            | Self::ReduceWindow { combine: only, .. }
            | Self::Sort { less: only, .. } => vec![only],
            Self::SelectAndScatter { select: first, scatter: second, .. }
            | Self::While { condition: first, body: second } => vec![first, second],
            Self::Conditional(branches) => branches.iter_mut().collect(),
            _ => Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SliceAxis {
    pub start: usize,
    pub limit: usize,
    pub stride: usize,
}

impl SliceAxis {
    pub fn range(start: usize, limit: usize) -> Self {
        Self { start, limit, stride: 1 }
    }
}

/// Filler before, after and between the elements of an axis. Negative edges remove elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Padding {
    pub low: i64,
    pub high: i64,
    pub interior: usize,
}

impl Padding {
    /// The axis's length after padding, which may be negative.
    pub fn apply(self, length: usize) -> i128 {
        let holes = length.saturating_sub(1) as i128 * self.interior as i128;
        length as i128 + holes + i128::from(self.low) + i128::from(self.high)
    }
}

/// How a window slides along one axis of an operand, once that is padded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowAxis {
    pub size: usize,
    pub stride: usize,
    /// The distance between the window's taps.
    pub dilation: usize,
    pub padding: Padding,
}

impl WindowAxis {
    /// An unpadded, undilated window.
    pub fn new(size: usize, stride: usize) -> Self {
        Self { size, stride, dilation: 1, padding: Padding::default() }
    }
}

/// How `Gather` and `Scatter` pair a windowed tensor (the result, or the updates) with the operand.
///
/// The last axis of the indices holds the index vectors. Its other axes match, in order, the axes of the
/// windowed tensor that are not `window_axes`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Indexing {
    /// Ascending axes of the windowed tensor, one for each operand axis that is not collapsed or batched.
    pub window_axes: Vec<usize>,
    pub collapsed_axes: Vec<usize>,
    /// The operand axis that each element of an index vector starts.
    pub indexed_axes: Vec<usize>,
    /// Pairs of an operand axis and an axis of the indices that advance together.
    pub batch_axes: Vec<(usize, usize)>,
}

impl Indexing {
    /// The operand axes that `window_axes` run along.
    pub fn operand_window_axes(&self, rank: usize) -> Vec<usize> {
        let batched = |axis: &usize| self.batch_axes.iter().any(|pair| pair.0 == *axis);
        (0..rank).filter(|axis| !self.collapsed_axes.contains(axis) && !batched(axis)).collect()
    }
}

/// Pairs of a left and a right axis.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DotAxes {
    pub batch: Vec<(usize, usize)>,
    pub contracting: Vec<(usize, usize)>,
}

impl DotAxes {
    /// The axes of the left (0) or right (1) operand that are neither batch nor contracting.
    pub fn free(&self, side: usize, rank: usize) -> Vec<usize> {
        let paired = |axis| self.batch.iter().chain(&self.contracting).any(|&(l, r)| [l, r][side] == axis);
        (0..rank).filter(|&axis| !paired(axis)).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FftKind {
    Forward,
    Inverse,
    ForwardReal,
    InverseReal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Distribution {
    /// In `[0, 1)` for floats, and over all values for integers.
    Uniform,
    Normal,
    TruncatedNormal,
}

impl Distribution {
    pub fn supports(self, dtype: DType) -> bool {
        dtype.is_float() || (self == Self::Uniform && dtype.is_integer() && dtype.bytes() >= 4)
    }
}
