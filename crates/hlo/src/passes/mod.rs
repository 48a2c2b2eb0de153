//! Passes over the tensor IR. Each builds a new computation, in time linear in the old one.

mod across_turns;
mod complex;
mod counted_loops;
mod crop;
mod decompose;
mod replay;
mod select_and_scatter;
mod simplify;
mod sparse_sums;
mod trim_loops;

pub use across_turns::work_across_turns;
pub use complex::expand_complex;
pub use counted_loops::{Counting, simplify_counted_loop};
pub use crop::crop_to_what_is_read;
pub use decompose::decompose;
pub use replay::{replay, rewrite};
pub use select_and_scatter::expand_select_and_scatter;
pub use simplify::simplify;
pub use sparse_sums::add_only_parts;
pub use trim_loops::trim_loops;
