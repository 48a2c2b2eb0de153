//! Fusion: decides which values get a buffer, and builds each one's nest from all that is fused into it.

mod decide;
mod index_maps;
mod reductions;
mod stacks;
mod stores;

pub use decide::{Role, stored_values};
pub use index_maps::{Fuser, Placed};
pub use stores::Fused;
