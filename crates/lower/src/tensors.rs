//! TensorFlow's element types and `TensorProto`s as the IR's types and literals.

use xlarun_hlo::{DType, Literal, TensorType};
use xlarun_proto::tensorflow::tensor_shape_proto::Dim;
use xlarun_proto::tensorflow::{DataType, TensorProto, TensorShapeProto};

const TYPES: [(DataType, DType); 15] = [
    (DataType::DtFloat, DType::F32),
    (DataType::DtInt32, DType::S32),
    (DataType::DtInt64, DType::S64),
    (DataType::DtDouble, DType::F64),
    (DataType::DtBool, DType::Pred),
    (DataType::DtHalf, DType::F16),
    (DataType::DtBfloat16, DType::BF16),
    (DataType::DtInt8, DType::S8),
    (DataType::DtInt16, DType::S16),
    (DataType::DtUint8, DType::U8),
    (DataType::DtUint16, DType::U16),
    (DataType::DtUint32, DType::U32),
    (DataType::DtUint64, DType::U64),
    (DataType::DtComplex64, DType::C64),
    (DataType::DtComplex128, DType::C128),
];

/// The element type that compiled code has for one of TensorFlow's, if any.
pub fn dtype(data_type: DataType) -> Option<DType> {
    TYPES.iter().find(|pair| pair.0 == data_type).map(|pair| pair.1)
}

pub fn data_type(dtype: DType) -> DataType {
    TYPES.iter().find(|pair| pair.1 == dtype).map_or(DataType::DtInvalid, |pair| pair.0)
}

/// The dimensions of a shape that is fully known.
pub fn known_dims(shape: &TensorShapeProto) -> Option<Vec<usize>> {
    let dims = shape.dim.iter().map(|dim| usize::try_from(dim.size).ok());
    dims.collect::<Option<_>>().filter(|_| !shape.unknown_rank)
}

pub(crate) fn type_of(proto: &TensorProto) -> Option<TensorType> {
    let dims = proto.tensor_shape.as_ref().map_or(Some(Vec::new()), known_dims)?;
    dims.iter().try_fold(16_usize, |bytes, &dim| bytes.checked_mul(dim))?;
    Some(TensorType::new(dtype(proto.dtype())?, dims))
}

/// The elements that a proto lists. If there are too few, the last one repeats.
pub(crate) fn listed_bytes(proto: &TensorProto, dtype: DType) -> Vec<u8> {
    fn bytes<T: Copy, const N: usize>(values: &[T], encode: fn(T) -> [u8; N], keep: usize) -> Vec<u8> {
        values.iter().flat_map(|&value| encode(value).into_iter().take(keep)).collect()
    }
    let size = dtype.bytes();
    match dtype {
        DType::Pred => bytes(&proto.bool_val, |flag| [flag.into()], size),
        DType::F16 | DType::BF16 => bytes(&proto.half_val, i32::to_le_bytes, size),
        DType::F32 => bytes(&proto.float_val, f32::to_le_bytes, size),
        DType::F64 => bytes(&proto.double_val, f64::to_le_bytes, size),
        DType::C64 => bytes(&proto.scomplex_val, f32::to_le_bytes, size),
        DType::C128 => bytes(&proto.dcomplex_val, f64::to_le_bytes, size),
        DType::S64 => bytes(&proto.int64_val, i64::to_le_bytes, size),
        DType::U32 => bytes(&proto.uint32_val, u32::to_le_bytes, size),
        DType::U64 => bytes(&proto.uint64_val, u64::to_le_bytes, size),
        DType::S8 | DType::S16 | DType::S32 | DType::U8 | DType::U16 => {
            bytes(&proto.int_val, i32::to_le_bytes, size)
        }
    }
}

pub(crate) fn to_literal(proto: &TensorProto) -> Option<Literal> {
    let ty = type_of(proto)?;
    if !proto.tensor_content.is_empty() {
        return (proto.tensor_content.len() == ty.bytes())
            .then(|| Literal::new(ty, &proto.tensor_content[..]));
    }
    let mut bytes = listed_bytes(proto, ty.dtype);
    let last = bytes.rchunks_exact(ty.dtype.bytes()).next().map_or(vec![0], <[u8]>::to_vec);
    bytes.truncate(ty.bytes());
    bytes.try_reserve_exact(ty.bytes() - bytes.len()).ok()?;
    bytes.extend(last.iter().cycle().take(ty.bytes() - bytes.len()));
    Some(Literal::new(ty, bytes))
}

pub fn to_proto(literal: &Literal) -> TensorProto {
    let dim = literal.ty.dims.iter().map(|&size| Dim { size: size as i64, ..Default::default() }).collect();
    TensorProto {
        dtype: data_type(literal.ty.dtype).into(),
        tensor_shape: Some(TensorShapeProto { dim, unknown_rank: false }),
        tensor_content: literal.bytes.to_vec().into(),
        ..Default::default()
    }
}

/// The elements of an integer or boolean literal.
pub(crate) fn integers(literal: &Literal) -> Vec<i64> {
    (0..literal.ty.elements()).map(|index| literal.integer(index) as i64).collect()
}

pub(crate) fn from_integers(ty: TensorType, values: impl IntoIterator<Item = i64>) -> Literal {
    let size = ty.dtype.bytes();
    Literal::new(
        ty,
        values.into_iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect::<Vec<_>>(),
    )
}
