//! Splits a long reduction over the leading axis of its operands in two. The first stage can then share
//! out the work, read memory in order and join its producer's pipeline, and a sum loses less precision.

use std::ops::Range;

use cranelift_entity::EntityRef;
use num_integer::gcd;
use xlarun_hlo::Elementwise;

use super::Surroundings;
use crate::machine::Machine;
use crate::nest::{Affine, BufferId, Element, Nest, Node, Reduction, Reindexer};

/// The fewest elements worth splitting, and the elements that one chunk aims for.
const MIN_ELEMENTS: usize = 1 << 16;
const CHUNK_ELEMENTS: usize = 1 << 13;
/// The fewest terms in a first-stage sum. One of a matrix product has as many as the cache allows, within bounds.
const MIN_TERMS: usize = 32;
const MAX_PRODUCTS: usize = 1024;
/// The fewest results for which chunks share partial sums, and how many those are.
const MIN_SHARED_SUM: usize = 1 << 12;
const SUMS_A_THREAD: usize = 2;
/// Fewer results than this cannot be shared out, however memory is read.
const FEW_RESULTS: usize = 16;

/// An axis as equal chunks and a short tail.
pub struct Chunks {
    pub count: usize,
    pub size: usize,
    pub tail: Range<usize>,
}

impl Chunks {
    /// At most `most` chunks of an axis along which `elements` are read, if that many are worth splitting.
    /// They line up as well as they can with `rows` equal parts of it.
    pub fn new(length: usize, rows: usize, elements: usize, most: usize) -> Option<Self> {
        let most = most.min(length).min(elements / CHUNK_ELEMENTS);
        (elements >= MIN_ELEMENTS && most >= 2).then(|| {
            let exact = (most.div_ceil(4).max(2)..=most).filter(|&count| length.is_multiple_of(count));
            let count = exact.max_by_key(|&count| gcd(count, rows)).unwrap_or(1 << most.ilog2());
            Self { count, size: length / count, tail: length / count * count..length }
        })
    }
}

/// The nest that finishes the reduction, once the first stage has been arranged for.
pub(super) fn split(nest: &Nest, machine: &Machine, surroundings: &mut dyn Surroundings) -> Option<Nest> {
    let (op, chunks) = (nest.reduction.as_ref()?.commutative?, chunks(nest, machine, surroundings)?);
    let (dtype, outer) = (nest.dtype(nest.term()?), &nest.extents[..nest.outer]);
    let sums = partial_sums(nest, chunks.count, machine);
    let mut stage = |counts: [usize; 2], first: Range<usize>| {
        let bytes = counts[0] * nest.points(0..nest.outer) * dtype.bytes();
        surroundings.precompute(first_stage(nest, counts, first), bytes)
    };
    let head = stage([sums, chunks.count / sums], 0..chunks.size);
    let tail = (!chunks.tail.is_empty()).then(|| stage([1, 1], chunks.tail));

    let mut vars: Vec<_> = (0..nest.outer).map(Affine::var).collect();
    let position = Affine::row_major(&vars, outer);
    let in_chunk = Affine::var(nest.outer) * nest.points(0..nest.outer) as i64 + &position;
    vars.resize(nest.extents.len(), Affine::default());
    let mut last = Reindexer::new(nest, [outer, &[sums]].concat(), nest.outer, vars);
    let mut load =
        |buffer, index| last.new.add(Node::Load(Element { buffer, dtype, index, guard: Vec::new() }));
    let (term, rest) = (load(head, in_chunk), tail.map(|tail| load(tail, position)));
    let (initial, total) = (last.copy(nest.reduction.as_ref()?.initial[0]), last.copy(nest.accumulator()?));
    let combined = |other| Node::Apply(Elementwise::Binary(op), [total, other][..].into());
    let next = last.new.add(combined(term));
    if let Some(rest) = rest {
        last.replace(nest.accumulator()?, combined(rest));
    }
    last.new.reduction = Some(Reduction { initial: vec![initial], next: vec![next], commutative: Some(op) });
    Some(last.with_stores().normalized())
}

/// How many sums a number of chunks go into. A large product's share a few, which stay in cache.
fn partial_sums(nest: &Nest, chunks: usize, machine: &Machine) -> usize {
    let is_large = nest.factors().is_some() && nest.points(0..nest.outer) >= MIN_SHARED_SUM;
    let least = SUMS_A_THREAD * machine.threads;
    let shares_evenly = |sums: &usize| sums.is_multiple_of(machine.threads) || *sums >= 2 * least;
    (least..chunks)
        .filter(shares_evenly)
        .find(|&sums| is_large && chunks.is_multiple_of(sums))
        .unwrap_or(chunks)
}

fn chunks(nest: &Nest, machine: &Machine, surroundings: &dyn Surroundings) -> Option<Chunks> {
    let (var, term) = (nest.outer, nest.term()?);
    let (results, terms) = (nest.points(0..var), nest.points(nest.reduction_vars()));
    let (needed, mut elements, mut footprint, mut leads) = (nest.reachable([term]), 0, 0, true);
    let mut rows = 1;
    for (id, node) in nest.nodes().filter(|&(id, _)| needed[id.index()] && nest.varies(id, var)) {
        let Node::Load(load) = node else { continue };
        elements = nest
            .points((0..nest.extents.len()).filter(|&each| nest.varies(id, each)))
            .saturating_add(elements);
        footprint += surroundings.bytes(load.buffer);
        rows = rows.max(gcd(surroundings.rows(load.buffer), nest.extents[var]));
        leads &= (0..var).all(|other| load.index.stride(other).abs() <= load.index.stride(var).abs());
    }
    let is_shared = |factor| (0..var).any(|other| !nest.varies(factor, other));
    let shared_factors = nest.factors().into_iter().flatten().filter(|&factor| is_shared(factor)).count();
    let in_cache = machine.l2 / 4 / (footprint / terms).max(1);
    let most = terms / [MIN_TERMS, MAX_PRODUCTS, in_cache.clamp(MIN_TERMS, MAX_PRODUCTS)][shared_factors];
    match results {
        ..FEW_RESULTS => Chunks::new(nest.extents[var], rows, terms.max(elements / results), most),
        _ if shared_factors > 0 && results * nest.dtype(term).bytes() > machine.l2 / 2 => None,
        _ => Chunks::new(nest.extents[var], rows, elements, most).filter(|_| leads),
    }
}

/// The nest that reduces runs of the first reduction loop, each as long as `first`, into `sums` sums of `runs` each.
fn first_stage(nest: &Nest, [sums, runs]: [usize; 2], first: Range<usize>) -> Nest {
    let mut loops = Nest::default();
    let sum = loops.add_loop(sums);
    let start = (sum.clone() * runs as i64 + &loops.add_loop(runs)) * first.len() as i64 + first.start as i64;
    let mut vars: Vec<_> = (0..nest.outer).map(|var| loops.add_loop(nest.extents[var])).collect();
    let index =
        sum * nest.points(0..nest.outer) as i64 + &Affine::row_major(&vars, &nest.extents[..nest.outer]);
    let outer = loops.extents.len();
    vars.push(start + &loops.add_loop(first.len()));
    vars.extend(nest.extents[nest.outer + 1..].iter().map(|&extent| loops.add_loop(extent)));
    let has_loops = loops.extents.len() > outer;
    let mut stage = Reindexer::new(nest, loops.extents, outer, vars);
    if has_loops {
        stage.copy_reduction();
    }
    let total = if has_loops { nest.accumulator() } else { nest.term() };
    let total = stage.copy(total.expect("the reduction is commutative"));
    let stored =
        Element { buffer: BufferId::default(), dtype: stage.new.dtype(total), index, guard: Vec::new() };
    stage.new.stores.push((stored, total));
    stage.new.normalized()
}
