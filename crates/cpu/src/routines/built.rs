//! A routine together with what it was built from, which is all that is stored of it.

use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use xlarun_hlo::{Op, TensorType, infer};
use xlarun_jit::Isa;

use super::Routine;
use super::copy::CopyBytes;
use crate::Error;

pub struct Built {
    recipe: Recipe,
    routine: Box<dyn Routine>,
}

#[derive(Serialize, Deserialize)]
enum Recipe {
    Copy(usize),
    Op(#[serde(with = "as_text")] Box<Op>, Vec<TensorType>, #[serde(with = "as_text")] Box<Isa>),
}

impl Built {
    /// Copies this many bytes from its operand to its result.
    pub fn copy(bytes: usize) -> Self {
        Self { recipe: Recipe::Copy(bytes), routine: Box::new(CopyBytes(bytes)) }
    }

    pub fn copied_bytes(&self) -> Option<usize> {
        if let Recipe::Copy(bytes) = self.recipe { Some(bytes) } else { None }
    }

    /// Computes `op`, of which at least one result has elements.
    pub fn op(op: &Op, operands: Vec<TensorType>, isa: Isa) -> Result<Self, Error> {
        let results = infer(op, &operands.iter().collect::<Vec<_>>())?;
        if results.iter().all(|result| result.elements() == 0) {
            return Err(Error::Unsupported(format!("{} with nothing to compute", op.name())));
        }
        let routine = super::build(op, &operands, &results, isa)?;
        Ok(Self { recipe: Recipe::Op(op.clone().into(), operands, isa.into()), routine })
    }
}

impl Deref for Built {
    type Target = dyn Routine;

    fn deref(&self) -> &Self::Target {
        &*self.routine
    }
}

impl Serialize for Built {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.recipe.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Built {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Recipe::deserialize(deserializer)? {
            Recipe::Copy(bytes) => Ok(Self::copy(bytes)),
            Recipe::Op(op, operands, isa) => Self::op(&op, operands, *isa).map_err(de::Error::custom),
        }
    }
}

mod as_text {
    use std::fmt::Display;
    use std::str::FromStr;

    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&format!("{value:#}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
        deserializer: D,
    ) -> Result<Box<T>, D::Error> {
        String::deserialize(deserializer)?.parse().map(Box::new).map_err(de::Error::custom)
    }
}
