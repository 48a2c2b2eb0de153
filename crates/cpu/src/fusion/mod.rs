//! Fusion: decides which values get a buffer, and builds each one's nest from all that is fused into it.

mod cheap;
mod decide;
mod index_maps;
mod reads;
mod reductions;
mod stacks;
mod stores;

pub use decide::stored_values;
pub use index_maps::{Fuser, Placed};
pub use reads::Role;
pub use stacks::MAX_PIECES;
pub use stores::Fused;
