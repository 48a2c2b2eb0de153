//! The buffers of a plan, before they have addresses.

use std::ops::{Index, IndexMut};

use cranelift_entity::PrimaryMap;
use xlarun_hlo::Literal;

use crate::nest::BufferId;

/// How deeply a block is nested: 0 for what is prepared once, 1 for a run, and more in loops and branches.
pub type Level = usize;

pub enum Home {
    Argument(usize),
    Result(usize),
    Constant(Literal),
    Temporary,
    /// Shares the memory of another buffer.
    MergedInto(BufferId),
}

pub struct Buffer {
    pub bytes: usize,
    /// The length of its tensor's first axis, which is how its producer is most likely to be cut.
    pub rows: usize,
    pub home: Home,
    /// The level of the block that it belongs to.
    pub level: Level,
    /// The deepest level at which its contents change.
    pub changes_at: Level,
}

#[derive(Default)]
pub struct Buffers(PrimaryMap<BufferId, Buffer>);

impl Buffers {
    pub fn add(&mut self, bytes: usize, home: Home, level: Level) -> BufferId {
        self.0.push(Buffer { bytes, rows: 1, home, level, changes_at: level })
    }

    /// The buffer whose memory `id` uses.
    pub fn resolve(&self, mut id: BufferId) -> BufferId {
        while let Home::MergedInto(other) = self[id].home {
            id = other;
        }
        id
    }

    pub fn iter(&self) -> impl Iterator<Item = (BufferId, &Buffer)> {
        self.0.iter()
    }
}

impl Index<BufferId> for Buffers {
    type Output = Buffer;

    fn index(&self, id: BufferId) -> &Buffer {
        &self.0[id]
    }
}

impl IndexMut<BufferId> for Buffers {
    fn index_mut(&mut self, id: BufferId) -> &mut Buffer {
        &mut self.0[id]
    }
}
