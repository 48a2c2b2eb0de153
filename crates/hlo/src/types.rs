//! Element types, tensor types and constants.

use std::fmt;
use std::sync::Arc;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DType {
    /// One byte, 0 or 1.
    Pred,
    S8,
    S16,
    S32,
    S64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    C64,
    C128,
}

impl DType {
    pub fn bytes(self) -> usize {
        use DType::*;
        match self {
            Pred | S8 | U8 => 1,
            S16 | U16 | F16 | BF16 => 2,
            S32 | U32 | F32 => 4,
            S64 | U64 | F64 | C64 => 8,
            C128 => 16,
        }
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::S8 | Self::S16 | Self::S32 | Self::S64)
    }

    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    pub fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// The type of a complex number's parts. A real type is its own.
    pub fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            real => real,
        }
    }

    pub fn complex(self) -> Option<Self> {
        match self {
            Self::F32 => Some(Self::C64),
            Self::F64 => Some(Self::C128),
            _ => None,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorType {
    pub dtype: DType,
    pub dims: Vec<usize>,
}

impl TensorType {
    pub fn new(dtype: DType, dims: impl Into<Vec<usize>>) -> Self {
        Self { dtype, dims: dims.into() }
    }

    pub fn scalar(dtype: DType) -> Self {
        Self::new(dtype, [])
    }

    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    pub fn elements(&self) -> usize {
        self.dims.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype.bytes()
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let dims: Vec<_> = self.dims.iter().map(usize::to_string).collect();
        write!(f, "{}[{}]", self.dtype, dims.join(","))
    }
}

/// The distance in elements between neighbours along each axis of a row-major tensor.
pub fn strides(dims: &[usize]) -> Vec<usize> {
    let mut strides = vec![1; dims.len()];
    for axis in (1..dims.len()).rev() {
        strides[axis - 1] = strides[axis] * dims[axis];
    }
    strides
}

/// A tensor's contents: little-endian elements in row-major order, with no promise of alignment.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Literal {
    pub ty: TensorType,
    pub bytes: Arc<[u8]>,
}

impl Literal {
    pub fn new(ty: TensorType, bytes: impl Into<Arc<[u8]>>) -> Self {
        Self { ty, bytes: bytes.into() }
    }

    /// The scalar whose bit pattern is the low bytes of `bits`.
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        Self::new(TensorType::scalar(dtype), &u128::from(bits).to_le_bytes()[..dtype.bytes()])
    }

    /// The scalar nearest to `value`. Integers wrap.
    pub fn scalar(dtype: DType, value: f64) -> Self {
        let bits = match dtype.real() {
            DType::Pred => u64::from(value != 0.0),
            DType::F16 => f16::from_f64(value).to_bits().into(),
            DType::BF16 => bf16::from_f64(value).to_bits().into(),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F64 => value.to_bits(),
            _ => value as i64 as u64,
        };
        Self::from_bits(dtype, bits)
    }

    /// The least value of a type: minus infinity for floats.
    pub fn lowest(dtype: DType) -> Self {
        match dtype {
            _ if dtype.real().is_float() => Self::scalar(dtype, f64::NEG_INFINITY),
            _ if dtype.is_signed() => Self::from_bits(dtype, 1 << (8 * dtype.bytes() - 1)),
            _ => Self::from_bits(dtype, 0),
        }
    }

    /// The greatest value of a type: infinity for floats.
    pub fn highest(dtype: DType) -> Self {
        match dtype {
            DType::Pred => Self::from_bits(dtype, 1),
            _ if dtype.real().is_float() => Self::scalar(dtype, f64::INFINITY),
            _ if dtype.is_signed() => Self::from_bits(dtype, (1 << (8 * dtype.bytes() - 1)) - 1),
            _ => Self::from_bits(dtype, u64::MAX),
        }
    }

    /// The same bytes as a vector of real numbers, two for each complex element.
    pub fn numbers(&self) -> Self {
        let dtype = self.ty.dtype.real();
        Self::new(TensorType::new(dtype, [self.bytes.len() / dtype.bytes()]), self.bytes.clone())
    }

    /// The bit pattern of one element of at most eight bytes, zero-extended.
    pub fn bits(&self, index: usize) -> u64 {
        let size = self.ty.dtype.bytes();
        let mut bits = [0; 8];
        bits[..size].copy_from_slice(&self.bytes[index * size..][..size]);
        u64::from_le_bytes(bits)
    }

    /// One element of an integer type.
    pub fn integer(&self, index: usize) -> i128 {
        let (bits, unused) = (self.bits(index), 64 - 8 * self.ty.dtype.bytes());
        if self.ty.dtype.is_signed() { ((bits << unused) as i64 >> unused).into() } else { bits.into() }
    }

    /// The one value that every element has, if there is one.
    pub fn splat(&self) -> Option<Literal> {
        let mut elements = self.bytes.chunks_exact(self.ty.dtype.bytes());
        let first = elements.next()?;
        elements.all(|other| other == first).then(|| Self::new(TensorType::scalar(self.ty.dtype), first))
    }
}

/// The elements of a tensor that something else owns.
pub type View<'a> = (&'a TensorType, &'a [u8]);
pub type ViewMut<'a> = (&'a TensorType, &'a mut [u8]);
