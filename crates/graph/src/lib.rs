//! TensorFlow functions as indexed graphs, and the partitioner that splits one between compiled code
//! and TensorFlow's executor.

#![forbid(unsafe_code)]

mod function;
mod levels;
mod library;
mod meetings;
mod node;
mod outline;
mod streams;

pub use function::{Function, Source};
pub use levels::Placement;
pub use library::{Definitions, Library};
pub use node::Node;
pub use outline::{NESTED_MODE, Partition, partition};
pub use streams::{descend, streams_of};
