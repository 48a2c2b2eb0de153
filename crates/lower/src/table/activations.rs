//! Activations, their gradients, and softmax with its losses.

use xlarun_hlo::UnaryOp::{Expm1, Log1p, Logistic, Tanh};
use xlarun_hlo::{BinaryOp, DType, Expr, Indexing, Op, broadcast_dims};

use super::Entry::{self, *};
use crate::call::{Call, axis_of};
use crate::frame::{Result, invalid};
use crate::tensors::integers;

const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
const SELU_SCALED_ALPHA: f64 = 1.758_099_340_847_376_8;

pub fn entry(op: &str) -> Option<Entry> {
    Some(match op {
        "Relu" => Unary(|x| x.scalar(0.0).max(x)),
        "ReluGrad" => Binary(|dy, x| dy * x.gt(0.0).convert(dy.dtype())),
        "Relu6" => Unary(|x| x.scalar(6.0).min(x.scalar(0.0).max(x))),
        "Relu6Grad" => Binary(|dy, x| dy * (x.gt(0.0) & x.lt(6.0)).convert(dy.dtype())),
        "LeakyRelu" => One(|c| c.input(0).map(|x| x.gt(0.0).select(x, x * c.node.float("alpha")))),
        "LeakyReluGrad" => One(|c| {
            let (dy, x) = (c.input(0)?, c.input(1)?);
            Ok(x.gt(0.0).select(dy, dy * c.node.float("alpha")))
        }),
        "Elu" => Unary(|x| x.lt(0.0).select(x.unary(Expm1), x)),
        "EluGrad" => Binary(|dy, y| y.lt(0.0).select((y + 1.0) * dy, dy)),
        "Selu" => Unary(|x| x.lt(0.0).select(SELU_SCALED_ALPHA * x.unary(Expm1), SELU_SCALE * x)),
        "SeluGrad" => Binary(|dy, y| y.ge(0.0).select(dy * SELU_SCALE, dy * (y + SELU_SCALED_ALPHA))),
        "Tanh" => Unary(|x| x.unary(Tanh)),
        "TanhGrad" => Binary(|y, dy| dy * (1.0 - y * y)),
        "Sigmoid" => Unary(|x| x.unary(Logistic)),
        "SigmoidGrad" => Binary(|y, dy| dy * y * (1.0 - y)),
        "Softplus" => Unary(|x| x.scalar(0.0).max(x) + (-x.abs()).exp().unary(Log1p)),
        "SoftplusGrad" => Binary(|dy, x| dy / ((-x).exp() + 1.0)),
        "Softsign" => Unary(|x| x / (x.abs() + 1.0)),
        "SoftsignGrad" => Binary(|dy, x| dy / ((x.abs() + 1.0) * (x.abs() + 1.0))),

        "Softmax" => One(|c| Ok(Softmax::of(c.input(0)?)?.probabilities())),
        "LogSoftmax" => One(|c| Ok(Softmax::of(c.input(0)?)?.logarithms())),
        "SoftmaxCrossEntropyWithLogits" => Many(cross_entropy),
        "SparseSoftmaxCrossEntropyWithLogits" => Many(sparse_cross_entropy),
        _ => return None,
    })
}

/// The parts of a softmax along the last axis.
struct Softmax<'a> {
    axis: usize,
    largest: Expr<'a>,
    shifted: Expr<'a>,
    total: Expr<'a>,
}

impl<'a> Softmax<'a> {
    fn of(logits: Expr<'a>) -> Result<Self> {
        let (logits, axis) = (logits.widen(), axis_of(-1, logits.rank())?);
        let largest = logits.reduce(BinaryOp::Maximum, &[axis]);
        let shifted = logits - largest.repeat(&logits.dims(), axis);
        Ok(Self { axis, largest, shifted, total: shifted.exp().reduce(BinaryOp::Add, &[axis]) })
    }

    fn probabilities(&self) -> Expr<'a> {
        self.shifted.exp() * (1.0 / self.total).repeat(&self.shifted.dims(), self.axis)
    }

    fn logarithms(&self) -> Expr<'a> {
        self.shifted - self.total.log().repeat(&self.shifted.dims(), self.axis)
    }
}

fn cross_entropy<'a>(c: &mut Call<'a, '_>) -> Result<Vec<Expr<'a>>> {
    let (logits, labels) = (c.input(0)?, c.input(1)?.widen());
    let Some(dims) = broadcast_dims(&logits.dims(), &labels.dims()).filter(|dims| dims.len() == 2) else {
        return invalid("logits and labels must be broadcastable to two dimensions");
    };
    let softmax = Softmax::of(logits.broadcast_to(&dims))?;
    Ok(vec![(labels * -softmax.logarithms()).reduce(BinaryOp::Add, &[1]), softmax.probabilities() - labels])
}

fn sparse_cross_entropy<'a>(c: &mut Call<'a, '_>) -> Result<Vec<Expr<'a>>> {
    let ((logits, [rows, classes]), (labels, [count])) = (c.ranked(0)?, c.ranked(1)?);
    if rows != count || classes == 0 {
        return invalid(format!(
            "logits of type {} do not match labels of type {}",
            logits.ty(),
            labels.ty()
        ));
    }
    if let Some(bad) = c.outside(labels, 0, classes as i64) {
        c.check(bad, "Received a label value which is outside the valid range", &[labels], move |tensors| {
            let labels = integers(&tensors[0]);
            let worst = labels.iter().min().filter(|&&least| least < 0).or(labels.iter().max()).unwrap_or(&0);
            let all = super::listed(&labels, " ");
            let all = all.trim_matches(['[', ']']);
            format!("Received a label value of {worst} which is outside the valid range of [0, {classes}).  Label values: {all}")
        });
    }
    let softmax = Softmax::of(logits)?;
    let indexing = Indexing {
        window_axes: vec![],
        collapsed_axes: vec![1],
        indexed_axes: vec![1],
        batch_axes: vec![(0, 0)],
    };
    let chosen =
        logits.apply(Op::Gather { indexing, slice_sizes: vec![rows.min(1), 1] }, &[labels.expand(1)]);
    let is_label = logits.iota(DType::S32, 1).eq(labels.convert(DType::S32).expand(1));
    let loss = softmax.total.log() - (chosen.widen() - softmax.largest);
    Ok(vec![loss, softmax.probabilities() - is_label.convert(loss.dtype())])
}
