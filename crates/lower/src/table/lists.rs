//! TensorLists of a fixed capacity, held as their elements stacked.

use xlarun_hlo::{DType, Expr, Op, TensorType};

use super::Entry::{self, *};
use super::gather::{check_indices, take};
use super::piles;
use crate::call::{Call, size};
use crate::constants::SMALL;
use crate::frame::{Result, invalid, unsupported};
use crate::item::{Item, Layout, List, Symbol, Tree};
use crate::tensors::{dtype, integers};

pub fn entry(op: &str) -> Option<Entry> {
    Some(Items(match op {
        "TensorListReserve" => |c| {
            let (capacity, shape) =
                (size(c.int(1)?)?, c.lowering.known(c.symbol(0)?).map(|shape| integers(&shape)));
            let dtype = dtype(c.node.dtype("element_dtype"));
            let dims = shape.and_then(|shape| shape.into_iter().map(size).collect::<Result<Vec<_>>>().ok());
            let zeros = dtype
                .zip(dims)
                .map(|(dtype, dims)| c.scalar(dtype, 0.0).broadcast_to(&[&[capacity], &dims[..]].concat()));
            let elements = zeros.map_or(Tree::Absent, |zeros| c.item(zeros));
            Ok(vec![wrap(List { dtype, capacity, length: None, elements })])
        },
        "EmptyTensorList" => |c| {
            let Ok(capacity) = size(c.int(1)?) else { return piles::empty(c) };
            let length = Some(c.lowering.define(c.scalar(DType::S32, 0.0).value));
            Ok(vec![wrap(List {
                dtype: dtype(c.node.dtype("element_dtype")),
                capacity,
                length,
                elements: Tree::Absent,
            })])
        },
        "TensorListFromTensor" => |c| c.input(0).and_then(|rows| from_rows(c, rows)),
        "TensorListLength" => |c| {
            let length = length(c, &list(c)?);
            Ok(vec![c.item(length)])
        },
        "TensorListElementShape" => |c| {
            let dtype = c.output_dtype(0)?;
            let shape = element_dims(c, &list(c)?)
                .map_or(c.scalar(dtype, -1.0), |dims| c.vector(dtype, dims.iter().map(|&dim| dim as i64)));
            Ok(vec![c.item(shape)])
        },
        "TensorListStack" => |c| {
            let (rows, wanted) = (rows(c, 1)?, c.node.int("num_elements"));
            if wanted >= 0 && wanted as usize != rows.dims()[0] {
                return invalid(format!(
                    "Operation expected a list with {wanted} elements but got a list with {} elements.",
                    rows.dims()[0]
                ));
            }
            Ok(vec![c.item(rows)])
        },
        "TensorListGather" => |c| {
            let (rows, (indices, [_])) = (rows(c, 2)?, c.ranked(1)?);
            check_indices(c, "indices", indices, 0, rows.dims()[0]);
            Ok(vec![c.item(take(rows, indices, 0, 0))])
        },
        "TensorListConcatV2" => |c| {
            let rows = rows(c, 1)?;
            let [count, each, ref rest @ ..] = rows.dims()[..] else {
                return invalid("a list of scalars cannot be concatenated");
            };
            let lengths = c.vector(DType::S64, vec![each as i64; count]);
            Ok(vec![c.item(rows.reshape(&[&[count * each], rest].concat())), c.item(lengths)])
        },
        "TensorListSplit" => |c| {
            let (x, lengths) = (c.input(0)?, c.sizes(2)?);
            let Some(&each) =
                lengths.first().filter(|&first| x.rank() > 0 && lengths.iter().all(|other| other == first))
            else {
                return unsupported("its elements have different shapes");
            };
            from_rows(c, x.reshape(&[&[lengths.len(), each], &x.dims()[1..]].concat()))
        },
        "TensorListScatterIntoExistingList" => |c| {
            let (rows, count) = (c.input(1)?, list(c)?.capacity);
            if !c.ints(2)?.into_iter().eq(0..count as i64) || rows.dims().first() != Some(&count) {
                return unsupported("it does not set every element in order");
            }
            from_rows(c, rows)
        },
        "TensorListGetItem" => |c| {
            let (list, index) = (list(c)?, c.ranked::<0>(1)?.0);
            check_position(c, &list, index, "access");
            Ok(vec![get(c, &list, index, 2)?])
        },
        "TensorListSetItem" => |c| {
            let (list, index) = (list(c)?, c.ranked::<0>(1)?.0);
            if c.node.flag("resize_if_index_out_of_bounds")
                && c.outside(index, 0, list.capacity as i64).is_some()
            {
                return unsupported("the list may grow");
            }
            check_position(c, &list, index, "modify");
            Ok(vec![wrap(set(c, list, index, 2)?)])
        },
        "TensorListPushBack" => push,
        "TensorListPopBack" => |c| {
            if let [Tree::Pile(pile), ..] = c.inputs {
                return piles::pop(c, pile);
            }
            let list = list(c)?;
            let last = length(c, &list) - 1.0;
            if c.outside(last, 0, i64::MAX).is_some() {
                c.require_none(last.lt(0.0), "Trying to pop from an empty list.");
            }
            let element = get(c, &list, last, 1)?;
            Ok(vec![wrap(List { length: Some(c.lowering.define(last.value)), ..list }), element])
        },
        "ZerosLike" => |c| {
            let layout = c.inputs.first().map_or(Tree::Absent, |item| c.lowering.layout(item));
            let zeros = |c: &mut Call, layout: &Layout| {
                layout.map(&mut |ty| c.lowering.define(c.scalar(ty.dtype, 0.0).broadcast_to(&ty.dims).value))
            };
            Ok(vec![match &layout {
                Tree::Tensor(_) | Tree::Absent => zeros(c, &layout),
                Tree::List(own) if matches!(own.elements, Tree::Tensor(_) | Tree::Absent) => {
                    wrap(List { elements: zeros(c, &own.elements), ..list(c)? })
                }
                _ => return unsupported("its input is not a tensor or a list of tensors"),
            }])
        },
        "AddN" => |c| {
            let (first, rest) =
                c.inputs.split_first().map_or((Tree::Absent, &[][..]), |(first, rest)| (first.clone(), rest));
            Ok(vec![rest.iter().try_fold(first, |sum, item| add(c, &sum, item))?])
        },
        _ => return None,
    }))
}

fn wrap(list: List<Symbol>) -> Item {
    Tree::List(Box::new(list))
}

fn list(c: &Call) -> Result<List<Symbol>> {
    match c.inputs.first() {
        Some(Tree::List(list)) => Ok((**list).clone()),
        Some(Tree::Pile(_)) => unsupported("the list has no bound: give its loop maximum_iterations"),
        _ => unsupported("its list is held by TensorFlow"),
    }
}

fn from_rows(c: &mut Call, rows: Expr) -> Result<Vec<Item>> {
    let Some(&capacity) = rows.dims().first() else { return invalid("a list cannot be made from a scalar") };
    Ok(vec![wrap(List { dtype: Some(rows.dtype()), capacity, length: None, elements: c.item(rows) })])
}

fn length<'a>(c: &mut Call<'a, '_>, list: &List<Symbol>) -> Expr<'a> {
    match list.length {
        Some(length) => c.load(length),
        None => c.scalar(DType::S32, list.capacity as f64),
    }
}

fn element_dims(c: &Call, list: &List<Symbol>) -> Option<Vec<usize>> {
    match &list.elements {
        &Tree::Tensor(rows) => Some(c.lowering.ty(rows).dims[1..].to_vec()),
        Tree::Repeated(literal) => Some(literal.ty.dims.clone()),
        _ => None,
    }
}

/// What an element that was never set reads as, given the node's input for its shape.
fn unset<'a>(c: &mut Call<'a, '_>, list: &List<Symbol>, shape_input: usize) -> Result<Expr<'a>> {
    match (list.dtype, c.sizes(shape_input)) {
        (Some(dtype), Ok(dims)) => Ok(c.scalar(dtype, 0.0).broadcast_to(&dims)),
        _ => unsupported("the shape of its list's elements is not known"),
    }
}

/// The elements of the node's list, whose length must be known.
fn rows<'a>(c: &mut Call<'a, '_>, shape_input: usize) -> Result<Expr<'a>> {
    let list = list(c)?;
    let count = match list.length.map(|length| c.lowering.known(length)) {
        None => list.capacity,
        Some(Some(length)) => size(length.integer(0) as i64)?,
        Some(None) => return unsupported("the length of its list depends on data"),
    };
    let element = match &list.elements {
        &Tree::Tensor(rows) => return Ok(c.load(rows).slice(0, 0, count)),
        Tree::Repeated(literal) => c.constant(literal.clone()),
        _ => unset(c, &list, shape_input)?,
    };
    Ok(element.broadcast_to(&[&[count], &element.dims()[..]].concat()))
}

fn check_position<'a>(c: &mut Call<'a, '_>, list: &List<Symbol>, index: Expr<'a>, verb: &'static str) {
    let length = length(c, list);
    let bad = if list.length.is_none() {
        c.outside(index, 0, list.capacity as i64)
    } else {
        Some(index.lt(0.0) | index.ge(length))
    };
    if let Some(bad) = bad {
        c.check(bad, "an index is outside its list", &[index, length], move |tensors| {
            format!(
                "Trying to {verb} element {} in a list with {} elements.",
                tensors[0].integer(0),
                tensors[1].integer(0)
            )
        });
    }
}

fn starts(index: Expr, rank: usize) -> Vec<Expr> {
    (0..rank).map(|axis| if axis == 0 { index } else { index.scalar(0.0) }).collect()
}

fn get<'a>(c: &mut Call<'a, '_>, list: &List<Symbol>, index: Expr<'a>, shape_input: usize) -> Result<Item> {
    Ok(match &list.elements {
        Tree::Repeated(literal) => Tree::Tensor(c.lowering.define_constant(literal.clone())),
        Tree::Absent if list.dtype.is_none() => Tree::Absent,
        Tree::Absent => unset(c, list, shape_input).map(|zeros| c.item(zeros))?,
        elements => elements.map(&mut |&rows| {
            let (rows, dims) = (c.load(rows), c.lowering.ty(rows).dims[1..].to_vec());
            let row = match list.capacity {
                0 => rows.scalar(0.0).broadcast_to(&dims),
                _ => rows
                    .apply(Op::DynamicSlice([&[1], &dims[..]].concat()), &starts(index, rows.rank()))
                    .reshape(&dims),
            };
            c.lowering.define(row.value)
        }),
    })
}

fn set<'a>(c: &mut Call<'a, '_>, list: List<Symbol>, index: Expr<'a>, input: usize) -> Result<List<Symbol>> {
    let Some(item) =
        c.inputs.get(input).filter(|item| !matches!(item, Tree::Text(_) | Tree::Opaque(_) | Tree::Pile(_)))
    else {
        return unsupported("its element is not a tensor of numbers");
    };
    let stack = &mut |ty: &TensorType| TensorType::new(ty.dtype, [&[list.capacity], &ty.dims[..]].concat());
    let Some(layout) = c.lowering.layout(&list.elements).join(&c.lowering.layout(item).map(stack)) else {
        return unsupported("its list's elements have different shapes");
    };
    let (mut old, mut new) = (Vec::new(), Vec::new());
    c.lowering.flatten(&list.elements, &layout, &mut old);
    c.lowering.flatten(item, &layout.map(&mut |ty| TensorType::new(ty.dtype, &ty.dims[1..])), &mut new);
    let updated = old.into_iter().zip(new).map(|(rows, row)| {
        let (rows, row) = (c.expr(rows), c.expr(row).expand(0));
        if list.capacity == 0 {
            rows
        } else {
            rows.apply(Op::DynamicUpdateSlice, &[vec![row], starts(index, row.rank())].concat())
        }
        .value
    });
    let updated: Vec<_> = updated.collect();
    Ok(List { elements: c.lowering.unflatten(&layout, &mut updated.into_iter()), ..list })
}

fn push(c: &mut Call) -> Result<Vec<Item>> {
    if let [Tree::Pile(pile), ..] = c.inputs {
        return piles::push(c, pile);
    }
    let mut list = list(c)?;
    if list.length.is_none() {
        return unsupported("the list may grow");
    }
    let position = length(c, &list);
    if let Some(full) = c.outside(position, i64::MIN, list.capacity as i64) {
        c.require_none(full, "Tried to push item into a full list");
    }
    // The gradient of a loop pushes shapes, and needs them as constants when it pops them.
    let small = c.symbol(1).ok().filter(|&symbol| c.lowering.ty(symbol).elements() <= SMALL);
    match small.and_then(|symbol| c.lowering.known(symbol)).map(Tree::Repeated) {
        Some(repeated) if list.elements == Tree::Absent || list.elements == repeated => {
            list.elements = repeated
        }
        _ => list = set(c, list, position, 1)?,
    }
    Ok(vec![wrap(List { length: Some(c.lowering.define((position + 1.0).value)), ..list })])
}

fn add(c: &mut Call, x: &Item, y: &Item) -> Result<Item> {
    match (x, y) {
        (Tree::Absent, only) | (only, Tree::Absent) => Ok(only.clone()),
        (&Tree::Tensor(x), &Tree::Tensor(y)) if c.lowering.ty(x) == c.lowering.ty(y) => {
            let sum = c.load(x) + c.load(y);
            Ok(c.item(sum))
        }
        (Tree::Tensor(_), Tree::Tensor(_)) => invalid("its inputs must have the same shape"),
        (Tree::List(x), Tree::List(y)) if x.capacity == y.capacity && x.dtype.is_some() => {
            Ok(wrap(List { elements: add(c, &x.elements, &y.elements)?, ..**x }))
        }
        _ => unsupported("its inputs are not tensors or lists of tensors"),
    }
}
