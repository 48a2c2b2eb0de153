//! Errors as TensorFlow and PJRT report them.

use serde::{Deserialize, Serialize};

/// A canonical status code. It decides which exception class Python raises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Code(pub u32);

impl Code {
    pub const CANCELLED: Self = Self(1);
    pub const INVALID_ARGUMENT: Self = Self(3);
    pub const NOT_FOUND: Self = Self(5);
    pub const ALREADY_EXISTS: Self = Self(6);
    pub const PERMISSION_DENIED: Self = Self(7);
    pub const RESOURCE_EXHAUSTED: Self = Self(8);
    pub const FAILED_PRECONDITION: Self = Self(9);
    pub const OUT_OF_RANGE: Self = Self(11);
    pub const UNIMPLEMENTED: Self = Self(12);
    pub const INTERNAL: Self = Self(13);
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[derive(Serialize, Deserialize)]
pub struct Status {
    pub code: Code,
    pub message: String,
}

impl Status {
    pub fn new(code: Code, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(Code::INVALID_ARGUMENT, message)
    }

    pub fn unimplemented(message: impl ToString) -> Self {
        Self::new(Code::UNIMPLEMENTED, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(Code::INTERNAL, message)
    }
}

impl From<prost::DecodeError> for Status {
    fn from(error: prost::DecodeError) -> Self {
        Self::invalid(error)
    }
}
