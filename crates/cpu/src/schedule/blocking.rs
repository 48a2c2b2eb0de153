//! Chooses the loop to vectorise and the block of points that registers hold, by estimated cost.

use cranelift_entity::EntityRef;

use super::cost::{LOAD, TRANSPOSE, access_cycles, arithmetic_cycles, registers, shares};
use super::{Block, Candidate, Surroundings, packing};
use crate::machine::Machine;
use crate::nest::{Element, Nest, Node, NodeId, Var};

/// The cycles before an accumulator can be used again.
const LATENCY: f64 = 4.0;
/// The cycles for one vector to come from beyond the first-level cache.
const STREAMED: f64 = 2.0;
/// The cycles to combine the lanes of one accumulator, and to have another share in that.
const HORIZONTAL: f64 = 6.0;
const MERGE: f64 = 2.0;
/// A row of more vectors than this gains little from being finished with others.
const MAX_MERGED_LENGTH: usize = 12;
const MAX_VECTORS: usize = 8;
const MAX_ROWS: usize = 14;
pub const MAX_INTERLEAVED_ROWS: usize = 6;
/// Rows that are a multiple of this many bytes apart compete for one set of the first-level cache.
const CACHE_WAY: usize = 4096;
const CACHE_WAYS: usize = 8;

pub(super) fn best_candidate(nest: &Nest, machine: &Machine, surroundings: &dyn Surroundings) -> Candidate {
    let is_commutative = nest.term().is_some();
    let can_vectorise = |&var: &Var| match var < nest.outer {
        true => nest
            .stores
            .iter()
            .all(|(stored, _)| nest.constant_stride(&stored.index, var).is_some_and(|stride| stride != 0)),
        false => is_commutative,
    };
    let vars = (0..nest.extents.len()).rev().filter(can_vectorise).map(Some).chain([None]);
    let candidates = vars.map(|var| Estimator::new(nest, machine, surroundings, var).best());
    candidates.min_by(|a, b| a.cycles.total_cmp(&b.cycles)).expect("no vectors at all is a candidate")
}

/// The short axis of the result that a block must span, if it is to be stored contiguously.
pub(super) fn interleaved_rows(nest: &Nest, var: Option<Var>) -> Option<Var> {
    let [(stored, _)] = &nest.stores[..] else { return None };
    nest.interleaved_var(stored, var?)
        .filter(|&short| !nest.ordered && nest.extents[short] <= MAX_INTERLEAVED_ROWS)
}

/// The cycles of one point's work in the innermost loop, by whether it varies along the vector loop
/// and along the row loop. Work that does not is shared by a block.
#[derive(Clone, Copy, Default)]
struct Work([[f64; 2]; 2]);

impl Work {
    fn of_block(self, vectors: usize, rows: usize) -> f64 {
        let [[shared, by_row], [by_vector, by_point]] = self.0;
        shared + by_row * rows as f64 + (by_vector + by_point * rows as f64) * vectors as f64
    }
}

struct Estimator<'a> {
    nest: &'a Nest,
    machine: &'a Machine,
    var: Option<Var>,
    packed: Vec<NodeId>,
    packing_cycles: f64,
    /// The cycles of arithmetic and of loads for each node.
    costs: Vec<(f64, f64)>,
    /// The loads of a product that the first-level cache cannot hold.
    large: Vec<NodeId>,
}

impl<'a> Estimator<'a> {
    fn new(nest: &'a Nest, machine: &'a Machine, surroundings: &dyn Surroundings, var: Option<Var>) -> Self {
        let mut estimator = Self {
            nest,
            machine,
            var,
            packed: Vec::new(),
            packing_cycles: 0.0,
            costs: Vec::new(),
            large: Vec::new(),
        };
        let (in_reduction, shares) = (estimator.reduction_nodes(), shares(nest));
        for (id, node) in nest.nodes() {
            let mut load = 0.0;
            if let Node::Load(element) = node {
                load = access_cycles(nest, element, var, machine.lanes());
                let loops = if in_reduction[id.index()] { nest.extents.len() } else { nest.outer };
                let saving = (load - LOAD * registers(element.dtype) as f64)
                    * estimator.vectors(0..loops)
                    * shares[id.index()];
                let packing = var.and_then(|var| packing::cycles(nest, id, var, machine, surroundings));
                if let Some(cycles) = packing.filter(|&cycles| cycles < saving) {
                    estimator.packed.push(id);
                    estimator.packing_cycles += cycles;
                    load = LOAD * registers(element.dtype) as f64;
                }
            }
            if let Node::Load(element) = node
                && nest.factors().is_some()
                && surroundings.bytes(element.buffer) > machine.l1
            {
                estimator.large.push(id);
                // Nothing reuses an operand that every loop moves through, so it comes from afar.
                if nest.vars(id).count_ones() as usize == nest.extents.len() {
                    load = load.max(STREAMED * registers(element.dtype) as f64);
                }
            }
            let is_fused_product = nest.factors().is_some() && nest.term() == Some(id);
            let arithmetic = if is_fused_product { 0.0 } else { arithmetic_cycles(nest, id, var) };
            estimator.costs.push((arithmetic * shares[id.index()], load * shares[id.index()]));
        }
        estimator
    }

    fn reduction_nodes(&self) -> Vec<bool> {
        self.nest.reachable(self.nest.reduction.iter().flat_map(|reduction| reduction.next.iter().copied()))
    }

    /// How many vectors cover the points of these loops.
    fn vectors(&self, vars: std::ops::Range<Var>) -> f64 {
        let turns = |var: Var| {
            self.nest.extents[var].div_ceil(if Some(var) == self.var { self.machine.lanes() } else { 1 })
        };
        vars.map(|var| turns(var) as f64).product()
    }

    fn best(self) -> Candidate {
        let (nest, lanes) = (self.nest, self.machine.lanes());
        let stored = nest.reachable(nest.stores.iter().map(|store| store.1));
        let computing: f64 =
            self.costs.iter().zip(stored).filter(|(_, stored)| *stored).map(|((a, b), _)| a + b).sum();
        let short = interleaved_rows(nest, self.var);
        let store = |element: &Element| match self
            .var
            .map_or(Some(0), |var| nest.constant_stride(&element.index, var))
        {
            Some(0 | 1) => 2.0 * access_cycles(nest, element, self.var, lanes),
            _ if short.is_some() => 1.0 + access_cycles(nest, element, self.var, lanes),
            _ => 4.0 * lanes as f64,
        };
        let storing: f64 = nest.stores.iter().map(|(element, _)| store(element)).sum();
        let finishing = (computing + storing) * self.vectors(0..nest.outer);

        let block = |vectors: usize| self.var.map(|var| Block { var, size: vectors * lanes });
        let mut candidate =
            Candidate { vector: None, rows: None, transposes: false, packed: Vec::new(), cycles: 0.0 };
        if nest.reduction.is_some() {
            let (cycles, vectors, rows) = self.best_register_block(finishing);
            candidate = Candidate { vector: block(vectors), rows, cycles, ..candidate };
        } else if let Some(var) = short {
            let rows = Some(Block { var, size: nest.extents[var] });
            return Candidate {
                vector: block(1),
                rows,
                packed: self.packed,
                cycles: finishing + self.packing_cycles,
                ..candidate
            };
        } else if let Some(var) = self.transposed_var() {
            let padding = nest.extents[var].next_multiple_of(lanes) as f64 / nest.extents[var] as f64;
            let cycles = (TRANSPOSE * padding + storing) * self.vectors(0..nest.outer);
            if cycles < finishing {
                return Candidate {
                    vector: block(1),
                    rows: Some(Block { var, size: lanes }),
                    transposes: true,
                    cycles,
                    ..candidate
                };
            }
        }
        if nest.reduction.is_none() {
            let vectors = if computing < 6.0 {
                4
            } else if computing < 40.0 {
                2
            } else {
                1
            };
            candidate = Candidate { vector: block(vectors), cycles: finishing, ..candidate };
        }
        Candidate { packed: self.packed, cycles: candidate.cycles + self.packing_cycles, ..candidate }
    }

    /// The loop along which a copy's source is contiguous, if that is not the vector loop.
    fn transposed_var(&self) -> Option<Var> {
        let source = packing::copied_element(self.nest)?;
        let var = self
            .var
            .filter(|&var| self.nest.constant_stride(&source.index, var).is_some_and(|s| s.abs() > 1))?;
        (0..self.nest.outer)
            .find(|&other| other != var && self.nest.constant_stride(&source.index, other) == Some(1))
    }

    /// The cycles, vectors and rows of the block that takes the fewest, given those of what follows the reduction.
    fn best_register_block(&self, finishing: f64) -> (f64, usize, Option<Block>) {
        let nest = self.nest;
        let in_reduction = self.reduction_nodes();
        let width: usize = nest
            .reduction
            .iter()
            .flat_map(|reduction| &reduction.next)
            .map(|&next| registers(nest.dtype(next)))
            .sum();
        let length = self.var.map_or(1, |var| nest.extents[var].div_ceil(self.machine.lanes()));
        let is_horizontal = self.var.is_some_and(|var| var >= nest.outer);
        let (mut best, short) = ((f64::INFINITY, 1, None), interleaved_rows(nest, self.var));
        for row_var in
            [None].into_iter().chain((0..nest.outer).rev().filter(|&var| Some(var) != self.var).map(Some))
        {
            if short.is_some() && row_var != short {
                continue;
            }
            let (mut arithmetic, mut loads) = (Work::default(), Work::default());
            for (id, _) in nest.nodes().filter(|(id, _)| in_reduction[id.index()]) {
                let accumulates = nest.reduction.iter().any(|reduction| reduction.next.contains(&id));
                let varies = |var: Option<Var>| {
                    usize::from(accumulates || var.is_some_and(|var| nest.varies(id, var)))
                };
                arithmetic.0[varies(self.var)][varies(row_var)] += self.costs[id.index()].0;
                let is_streamed = is_horizontal && varies(row_var) == 1 && self.large.contains(&id);
                let least = if is_streamed { STREAMED * width as f64 } else { 0.0 };
                loads.0[varies(self.var)][varies(row_var)] += self.costs[id.index()].1.max(least);
            }
            let shares_vectors = loads.0[1][0] > 0.0;
            let merges_rows = is_horizontal && row_var.is_some_and(|var| nest.stores_along(var));
            if row_var != short
                && !shares_vectors
                && length >= if merges_rows { MAX_MERGED_LENGTH } else { 4 }
            {
                continue;
            }
            // An outer product needs one register beside its accumulators and shared vectors.
            let is_outer_product = nest.factors().is_some() && shares_vectors && loads.0[1][1] == 0.0;
            let is_crowded = nest.nodes().any(|(id, node)| {
                let (Node::Load(load), Some(var)) = (node, row_var) else { return false };
                let pitch = load.index.stride(var).unsigned_abs() as usize * load.dtype.bytes();
                in_reduction[id.index()] && pitch > 0 && pitch.is_multiple_of(CACHE_WAY)
            });
            let available = self.machine.isa.vector_registers() / width;
            let height = row_var.map_or(1, |var| nest.extents[var]);
            let turns = self.vectors(0..nest.extents.len()) / (length * height) as f64;
            let turn = |vectors: usize, rows: usize| match vectors * rows {
                0 => 0.0,
                _ => {
                    let (arithmetic, loads) =
                        (arithmetic.of_block(vectors, rows), loads.of_block(vectors, rows));
                    // Shared vectors tend to come from the second-level cache, and all loads take issue slots.
                    let streaming = if is_outer_product { 1.5 * (vectors * width) as f64 } else { 0.0 };
                    arithmetic.max(loads).max(streaming).max(LATENCY) + 0.12 * loads + 0.1 * streaming + 0.2
                }
            };
            for vectors in 1..=length.min(MAX_VECTORS) {
                let most_rows =
                    if is_outer_product { available.saturating_sub(vectors + 1) } else { available / 2 }
                        / vectors;
                if most_rows < if short.is_some() { height } else { 1 } && vectors > 1 {
                    break;
                }
                let most_rows = if short.is_some() { height } else { most_rows };
                // Threads share out the first of several loops over rows, and each must fill its own blocks.
                let is_shared_out = row_var == Some(0) && nest.outer > 2 && is_outer_product;
                let share = height.div_ceil(if is_shared_out { self.machine.threads } else { 1 });
                let rows = share.div_ceil(share.div_ceil(most_rows.clamp(1, MAX_ROWS)));
                let column =
                    |vectors| (height / rows) as f64 * turn(vectors, rows) + turn(vectors, height % rows);
                let mut cycles =
                    turns * ((length / vectors) as f64 * column(vectors) + column(length % vectors));
                if is_crowded && rows > CACHE_WAYS {
                    cycles *= 1.04;
                }
                // A narrow last panel is more code, and shares out unevenly.
                if !length.is_multiple_of(vectors) {
                    cycles *= 1.02;
                }
                if is_horizontal {
                    let (results, together) =
                        (self.vectors(0..nest.outer), if merges_rows { rows } else { 1 } as f64);
                    let combining = (HORIZONTAL + MERGE * (together - 1.0)) * width as f64 / together;
                    cycles += results * ((vectors - 1) as f64 + combining) + finishing / together;
                }
                // Among near equals the earlier is the smaller block, along the more inner loop.
                if cycles < if is_outer_product { 0.99 } else { 0.96 } * best.0 {
                    best = (cycles, vectors, row_var.map(|var| Block { var, size: rows }));
                }
            }
        }
        (if is_horizontal { best.0 } else { best.0 + finishing }, best.1, best.2)
    }
}
