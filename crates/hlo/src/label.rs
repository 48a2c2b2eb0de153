//! The name of the user's op that an instruction comes from.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// All labels are equal, so that they never keep two instructions apart.
#[derive(Clone, Debug, Default)]
pub struct Label(Option<Arc<str>>);

impl Label {
    pub fn new(text: &str) -> Self {
        Self(Some(text.into()))
    }

    /// This label, unless it is empty.
    pub fn or(&self, other: &Self) -> Self {
        Self(self.0.as_ref().or(other.0.as_ref()).cloned())
    }

    pub fn text(&self) -> Option<&str> {
        self.0.as_deref()
    }
}

impl PartialEq for Label {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Label {}

impl Hash for Label {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
