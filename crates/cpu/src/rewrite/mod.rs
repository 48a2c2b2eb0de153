//! Rewrites that bring a computation into the forms that fusion knows and that run well on a CPU.

mod branches;
mod flat_indices;
mod fourier;
mod phases;
mod precision;
mod scatters;
mod summed_products;
mod windows;
mod winograd;

use xlarun_hlo::passes::{self, simplify, trim_loops};
use xlarun_hlo::{Computation, Op, TypeError};

pub fn rewrite(computation: &Computation) -> Result<Computation, TypeError> {
    let computation = passes::rewrite(computation, &mut |b, op, operands| {
        passes::expand_select_and_scatter(b, op, operands)
            .or_else(|| fourier::one_axis_at_a_time(b, op, operands))
            .or_else(|| flat_indices::flatten_tuples(b, op, operands))
    })?;
    let computation = simplify(&passes::expand_complex(&computation)?)?;
    let mut computation = passes::rewrite(&computation, &mut summed_products::contract_batch)?;
    if computation
        .instructions()
        .iter()
        .any(|inner| matches!(inner.op, Op::While { .. } | Op::Conditional(_)))
    {
        computation = trim_loops(&passes::rewrite(&computation, &mut |b, op, operands| {
            passes::add_only_parts(b, op, operands).or_else(|| branches::select_instead(b, op, operands))
        })?)?;
        for mut rule in [passes::simplify_counted_loop, passes::work_across_turns] {
            computation = trim_loops(&simplify(&passes::rewrite(&computation, &mut rule)?)?)?;
        }
    }
    let computation = passes::crop_to_what_is_read(&computation)?;
    let computation = passes::rewrite(&computation, &mut precision::accumulate_in_f32)?;
    let computation = passes::rewrite(&computation, &mut |b, op, operands| {
        phases::skip_zeros(b, op, operands).or_else(|| windows::separate_axes(b, op, operands))
    })?;
    let computation = passes::rewrite(&computation, &mut winograd::use_fewer_products)?;
    let computation = passes::rewrite(&computation, &mut |b, op, operands| {
        windows::expose_padding(b, op, operands).or_else(|| scatters::share_out(b, op, operands))
    })?;
    passes::rewrite(&simplify(&computation)?, &mut |_, _, _| None)
}
