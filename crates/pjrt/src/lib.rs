//! Platforms loaded from PJRT plugins.

#[macro_use]
mod api;
mod buffer;
mod client;
mod executable;
mod options;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub use client::Plugin;
pub use options::complete_options;
