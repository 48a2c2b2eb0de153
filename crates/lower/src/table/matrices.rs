//! Matrix products, and the factorisations that the IR keeps whole.

use xlarun_hlo::{BinaryOp, DotAxes, Expr, Op, SliceAxis, broadcast_dims};

use super::Entry::{self, *};
use crate::call::Call;
use crate::frame::{Result, Stop, invalid};

pub fn entry(op: &str) -> Option<Entry> {
    Some(match op {
        "MatMul" => One(|c| {
            let (x, y) = (c.ranked::<2>(0)?.0, c.ranked::<2>(1)?.0);
            product(x, c.node.flag("transpose_a"), y, c.node.flag("transpose_b"))
        }),
        "BatchMatMul" | "BatchMatMulV2" | "BatchMatMulV3" => One(|c| {
            let (dtype, [adjoint_x, adjoint_y]) =
                (c.output_dtype(0)?, ["adj_x", "adj_y"].map(|name| c.node.flag(name)));
            let (x, y) = (c.input(0)?.convert(dtype), c.input(1)?.convert(dtype));
            product(
                if adjoint_x { x.conj() } else { x },
                adjoint_x,
                if adjoint_y { y.conj() } else { y },
                adjoint_y,
            )
        }),
        "Einsum" => One(einsum),
        "Cholesky" => One(|c| Ok(c.input(0)?.widen().apply(Op::Cholesky, &[]))),
        "MatrixTriangularSolve" => One(|c| {
            let ([a, b], adjoint) =
                (with_one_batch(c.input(0)?.widen(), c.input(1)?.widen())?, c.node.flag("adjoint"));
            let op = Op::TriangularSolve { lower: c.node.flag("lower") != adjoint, unit_diagonal: false };
            Ok(if adjoint { a.flip().conj() } else { a }.apply(op, &[b]))
        }),
        "MatrixBandPart" => One(band),
        "MatrixDiagPart" => One(|c| diagonal(c.input(0)?, 0)),
        "MatrixDiagPartV2" | "MatrixDiagPartV3" => One(|c| match c.ints(1)?[..] {
            [offset] => diagonal(c.input(0)?, offset),
            _ => Err(Stop::Delegate),
        }),
        "DiagPart" => One(|c| {
            c.input(0).and_then(|x| match x.dims()[..] {
                [rows, columns] if rows == columns => diagonal(x, 0),
                _ => Err(Stop::Delegate),
            })
        }),
        _ => return None,
    })
}

/// Two stacks of matrices, stretched to the same batch dimensions.
fn with_one_batch<'a>(x: Expr<'a>, y: Expr<'a>) -> Result<[Expr<'a>; 2]> {
    let batch = |x: Expr| x.dims().get(..x.rank().wrapping_sub(2)).map(<[_]>::to_vec);
    let Some(shared) = batch(x).zip(batch(y)).and_then(|(x, y)| broadcast_dims(&x, &y)) else {
        return invalid(format!(
            "{} and {} are not matrices with compatible batch dimensions",
            x.ty(),
            y.ty()
        ));
    };
    Ok([x, y].map(|x| x.broadcast_to(&[&shared, &x.dims()[x.rank() - 2..]].concat())))
}

fn product<'a>(x: Expr<'a>, flip_x: bool, y: Expr<'a>, flip_y: bool) -> Result<Expr<'a>> {
    let [stretched_x, stretched_y] = with_one_batch(x, y)?;
    let batch = stretched_x.rank() - 2;
    let (left, right) = (batch + usize::from(!flip_x), usize::from(flip_y));
    let matrix = &y.dims()[y.rank() - 2..];
    if stretched_x.dims()[left] != matrix[right] {
        return invalid(format!("Matrix size-incompatible: In[0]: {}, In[1]: {}", x.ty(), y.ty()));
    }
    Ok(if y.dims()[..y.rank() - 2].iter().all(|&dim| dim == 1) {
        stretched_x
            .apply(Op::Dot(DotAxes { batch: vec![], contracting: vec![(left, right)] }), &[y.reshape(matrix)])
    } else {
        let axes =
            DotAxes { batch: (0..batch).zip(0..batch).collect(), contracting: vec![(left, batch + right)] };
        stretched_x.apply(Op::Dot(axes), &[stretched_y])
    })
}

/// An operand of an einsum, and the label of each axis. The axes of an ellipsis get small numbers.
struct Labelled<'a>(Expr<'a>, Vec<u8>);

fn labels(term: &str, ellipsis_rank: usize) -> Vec<u8> {
    let ellipsis: String = (0..ellipsis_rank.min(32) as u8).rev().map(char::from).collect();
    term.replace("...", &ellipsis).into_bytes()
}

impl Labelled<'_> {
    fn axis(&self, label: &u8) -> Option<usize> {
        self.1.iter().position(|own| own == label)
    }

    fn summed_but_for(self, kept: &[u8]) -> Self {
        let summed: Vec<_> = (0..self.1.len()).filter(|&axis| !kept.contains(&self.1[axis])).collect();
        Self(
            self.0.reduce(BinaryOp::Add, &summed),
            self.1.into_iter().filter(|label| kept.contains(label)).collect(),
        )
    }
}

/// Diagonals and broadcasts are left to `XlaCompiler`.
fn einsum<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let (terms, output) = c.node.text("equation").split_once("->").ok_or(Stop::Delegate)?;
    let (mut operands, mut ellipsis_rank) = (Vec::new(), 0);
    for (index, term) in terms.split(',').enumerate() {
        let x = c.input(index)?;
        let rank = x.rank().saturating_sub(labels(term, 0).len());
        let operand = Labelled(x, labels(term, rank));
        if operand.1.len() != x.rank()
            || operand.1.iter().enumerate().any(|(axis, label)| operand.axis(label) != Some(axis))
        {
            return Err(Stop::Delegate);
        }
        ellipsis_rank = ellipsis_rank.max(rank);
        operands.push(operand);
    }
    let output = labels(output, ellipsis_rank);
    let result = match (operands.pop(), operands.pop(), operands.is_empty()) {
        (Some(x), None, _) => x.summed_but_for(&output),
        (Some(y), Some(x), true) => {
            let x = x.summed_but_for(&[&output[..], &y.1].concat());
            let y = y.summed_but_for(&[&output[..], &x.1].concat());
            let shared = x.1.iter().enumerate().filter_map(|(axis, label)| Some((axis, y.axis(label)?)));
            if shared.clone().any(|(left, right)| x.0.dims()[left] != y.0.dims()[right]) {
                return Err(Stop::Delegate);
            }
            let (batch, contracting): (Vec<_>, _) = shared.partition(|pair| output.contains(&x.1[pair.0]));
            let free =
                x.1.iter()
                    .filter(|label| y.axis(label).is_none())
                    .chain(y.1.iter().filter(|label| x.axis(label).is_none()));
            let labels = batch.iter().map(|pair| &x.1[pair.0]).chain(free).copied().collect();
            Labelled(x.0.apply(Op::Dot(DotAxes { batch, contracting }), &[y.0]), labels)
        }
        _ => return Err(Stop::Delegate),
    };
    let permutation: Option<Vec<_>> = output.iter().map(|label| result.axis(label)).collect();
    Ok(result.0.transpose(&permutation.filter(|axes| axes.len() == result.1.len()).ok_or(Stop::Delegate)?))
}

/// The diagonal that is `offset` above the main one.
fn diagonal(x: Expr, offset: i64) -> Result<Expr> {
    let [ref batch @ .., rows, columns] = x.dims()[..] else { return Err(Stop::Delegate) };
    let (row, column) = (offset.min(0).unsigned_abs() as usize, offset.max(0) as usize);
    let steps =
        rows.saturating_sub(row).min(columns.saturating_sub(column)).checked_sub(1).ok_or(Stop::Delegate)?;
    let (start, stride) = (row * columns + column, columns + 1);
    let along = SliceAxis { start, limit: start + steps * stride + 1, stride };
    let ranges = batch.iter().map(|&dim| SliceAxis::range(0, dim)).chain([along]).collect();
    Ok(x.reshape(&[batch, &[rows * columns]].concat()).apply(Op::Slice(ranges), &[]))
}

fn band<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let (x, lower, upper) = (c.input(0)?, c.int(1)?, c.int(2)?);
    let [.., rows, columns] = x.dims()[..] else {
        return invalid("the input must be at least 2-dimensional");
    };
    if lower > rows as i64 || upper > columns as i64 {
        return invalid(
            "num_lower and num_upper must be negative, or at most the numbers of rows and columns",
        );
    }
    let above = x.iota(xlarun_hlo::DType::S32, x.rank() - 1) - x.iota(xlarun_hlo::DType::S32, x.rank() - 2);
    let limits =
        [(lower >= 0).then(|| above.ge(-lower as f64)), (upper >= 0).then(|| above.le(upper as f64))];
    Ok(limits.into_iter().flatten().reduce(|x, y| x & y).map_or(x, |in_band| in_band.select(x, 0.0)))
}
