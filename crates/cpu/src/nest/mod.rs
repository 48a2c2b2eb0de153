//! Loop nests: what one kernel computes at each point of a rectangular space, before any choice of
//! loop order or vectors.

mod affine;
mod footprint;
mod reindex;
mod text;

use std::hash::{Hash, Hasher};

use cranelift_entity::{EntityRef, entity_impl};
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xlarun_hlo::{BinaryOp, DType, Elementwise, Label};

pub use affine::{Affine, Atom, Interval, Var};
pub use reindex::Reindexer;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);
entity_impl!(NodeId, "n");

/// A block of memory that holds one tensor at a time.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BufferId(u32);
entity_impl!(BufferId, "b");

pub const ALL_OF_S32: Interval = (i32::MIN as i64, i32::MAX as i64);

/// A set of loop variables, one bit each.
pub type VarSet = u128;

/// Conditions that hold where every sum is at least zero.
pub type Guard = Vec<Affine>;

/// An element of a buffer, which is touched only where `guard` holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Element {
    pub buffer: BufferId,
    pub dtype: DType,
    pub index: Affine,
    pub guard: Guard,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Constant(DType, u64),
    /// Zero where the guard fails.
    Load(Element),
    /// The sum as an `s32` or `s64`.
    Index(DType, Affine),
    Holds(Guard),
    Apply(Elementwise, SmallVec<[NodeId; 3]>),
    /// Inside the reduction, the value so far. After it, the result.
    Accumulator(DType, usize),
    /// An atom: the sum divided by a constant, rounded down.
    Quotient(Affine, i64),
    /// An atom: an `s32` or `s64` node, clamped to an interval.
    Clamp(NodeId, Interval),
}

impl Node {
    /// The sums that the node evaluates.
    pub fn sums(&self) -> impl Iterator<Item = &Affine> {
        let (sum, guard) = self.sum_and_guard();
        sum.into_iter().chain(guard)
    }

    fn sum_and_guard(&self) -> (Option<&Affine>, &[Affine]) {
        match self {
            Self::Load(element) => (Some(&element.index), &element.guard[..]),
            Self::Index(_, sum) | Self::Quotient(sum, _) => (Some(sum), &[][..]),
            Self::Holds(guard) => (None, &guard[..]),
            _ => (None, &[][..]),
        }
    }

    pub fn operands(&self) -> impl Iterator<Item = NodeId> {
        let direct = match self {
            Self::Apply(_, operands) => &operands[..],
            Self::Clamp(operand, _) => std::slice::from_ref(operand),
            _ => &[],
        };
        direct.iter().copied().chain(self.sums().flat_map(Affine::nodes))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduction {
    pub initial: Vec<NodeId>,
    pub next: Vec<NodeId>,
    /// Set if there is one accumulator, which starts at this op's identity and whose next value is
    /// this op of itself and a term. The terms may then be taken in any order.
    pub commutative: Option<BinaryOp>,
}

#[derive(Clone, Copy, Debug)]
struct Facts {
    dtype: DType,
    vars: VarSet,
    range: Interval,
}

#[derive(Clone, Default)]
pub struct Nest {
    /// The trip count of each loop. Those of the reduction come last.
    pub extents: Vec<usize>,
    /// How many loops are outside the reduction.
    pub outer: usize,
    pub reduction: Option<Reduction>,
    /// What is written at each point of the outer loops, after the reduction. Unless the nest is ordered, a store whose
    /// index ignores one of those loops writes the sum over it.
    pub stores: Vec<(Element, NodeId)>,
    /// Whether points may store to the same element, and so must run in order.
    pub ordered: bool,
    /// The op that the reduction comes from, which is most of the nest's work.
    pub source: Label,
    nodes: IndexSet<Node, FxBuildHasher>,
    facts: Vec<Facts>,
}

impl Nest {
    /// Adds a loop and returns its variable. A loop of one turn is the constant zero.
    pub fn add_loop(&mut self, extent: usize) -> Affine {
        if extent == 1 {
            return Affine::default();
        }
        self.extents.push(extent);
        Affine::var(self.extents.len() - 1)
    }

    /// Adds a node, or finds an equal one.
    pub fn add(&mut self, node: Node) -> NodeId {
        let (position, is_new) = self.nodes.insert_full(node);
        if is_new {
            self.facts.push(self.derive_facts(&self.nodes[position]));
        }
        NodeId::new(position)
    }

    fn derive_facts(&self, node: &Node) -> Facts {
        let direct = node.sums().fold(0, |vars, sum| vars | self.sum_vars(sum));
        let vars = node.operands().fold(direct, |vars, operand| vars | self.vars(operand));
        let (dtype, range) = match node {
            Node::Constant(dtype, _) | Node::Index(dtype, _) | Node::Accumulator(dtype, _) => {
                (*dtype, (0, 0))
            }
            Node::Load(element) => (element.dtype, (0, 0)),
            Node::Holds(_) => (DType::Pred, (0, 0)),
            Node::Apply(op, operands) => {
                let dtypes: SmallVec<[_; 3]> = operands.iter().map(|&operand| self.dtype(operand)).collect();
                (op.result(&dtypes).expect("nests come from well-typed computations"), (0, 0))
            }
            Node::Quotient(sum, divisor) => {
                let (low, high) = self.range(sum);
                (DType::S64, (low.div_euclid(*divisor), high.div_euclid(*divisor)))
            }
            Node::Clamp(_, range) => (DType::S64, *range),
        };
        Facts { dtype, vars, range }
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    /// Every node, after its operands.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> + ExactSizeIterator {
        self.nodes.iter().enumerate().map(|(position, node)| (NodeId::new(position), node))
    }

    pub fn loads(&self) -> impl Iterator<Item = &Element> {
        self.nodes.iter().filter_map(|node| if let Node::Load(element) = node { Some(element) } else { None })
    }

    pub fn dtype(&self, id: NodeId) -> DType {
        self.facts[id.index()].dtype
    }

    /// The variables that a node depends on.
    pub fn vars(&self, id: NodeId) -> VarSet {
        self.facts[id.index()].vars
    }

    pub fn varies(&self, id: NodeId, var: Var) -> bool {
        self.vars(id) >> var & 1 == 1
    }

    pub fn sum_vars(&self, sum: &Affine) -> VarSet {
        let vars_of = |atom| match atom {
            Atom::Var(var) | Atom::BlockStart(var) => 1 << var,
            Atom::Node(node) => self.vars(node),
        };
        sum.terms().iter().fold(0, |vars, term| vars | vars_of(term.0))
    }

    /// How far `sum` moves for one step of `var`, if that is constant.
    pub fn constant_stride(&self, sum: &Affine, var: Var) -> Option<i64> {
        sum.nodes().all(|node| !self.varies(node, var)).then(|| sum.stride(var))
    }

    pub fn atom_range(&self, atom: Atom) -> Interval {
        match atom {
            Atom::Var(var) | Atom::BlockStart(var) => (0, self.extents[var] as i64 - 1),
            Atom::Node(node) => self.facts[node.index()].range,
        }
    }

    pub fn range(&self, sum: &Affine) -> Interval {
        sum.range(|atom| self.atom_range(atom))
    }

    /// `sum / divisor`, rounded down, where `guard` holds. It is a new atom only if no linear form equals it.
    pub fn quotient(&mut self, sum: &Affine, divisor: i64, guard: &[Affine]) -> Affine {
        let (whole, rest) = sum.split(divisor);
        let (low, high) = self.range_where(&rest, guard);
        if low.div_euclid(divisor) == high.div_euclid(divisor) {
            return whole + low.div_euclid(divisor);
        }
        if let ([(Atom::Node(inner), 1)], 0) = (rest.terms(), rest.constant)
            && let Node::Quotient(dividend, first) = self.node(*inner).clone()
        {
            return whole + &self.quotient(&dividend, first * divisor, guard);
        }
        for &(_, coefficient) in rest.terms() {
            let factor = num_integer::gcd(coefficient, divisor);
            let (coarse, fine) = rest.split(factor);
            let (low, high) = self.range_where(&fine, guard);
            if factor > 1 && low >= 0 && high < factor {
                return whole + &self.quotient(&coarse, divisor / factor, guard);
            }
        }
        whole + &Atom::Node(self.add(Node::Quotient(rest, divisor))).into()
    }

    /// The index along each axis of the element at a row-major position.
    pub fn unflatten(&mut self, position: &Affine, dims: &[usize], guard: &[Affine]) -> Vec<Affine> {
        let mut outer = Affine::default();
        let axes = dims.iter().zip(xlarun_hlo::strides(dims)).map(|(&dim, stride)| {
            if dim == 1 {
                return Affine::default();
            }
            let through_axis = self.quotient(position, stride as i64, guard);
            through_axis.clone() - &(std::mem::replace(&mut outer, through_axis) * dim as i64)
        });
        axes.collect()
    }

    /// Drops the conditions that always hold.
    pub fn simplify_guard(&self, mut guard: Guard) -> Guard {
        guard.retain(|condition| self.range(condition).0 < 0);
        guard
    }

    pub fn apply(&mut self, op: Elementwise, operands: &[NodeId]) -> NodeId {
        if let (Elementwise::Select, Node::Holds(guard)) = (op, self.node(operands[0])) {
            if guard.is_empty() {
                return operands[1];
            } else if guard.iter().any(|condition| self.range(condition).1 < 0) {
                return operands[2];
            }
        }
        match self.linear(op, operands) {
            Some((dtype, sum)) => self.add(Node::Index(dtype, sum)),
            None => self.add(Node::Apply(op, operands.into())),
        }
    }

    /// The sum that an integer node equals, if it is one of loop variables and cannot wrap.
    pub fn as_sum(&self, id: NodeId) -> Option<Affine> {
        match *self.node(id) {
            Node::Index(_, ref sum) => Some(sum.clone()),
            Node::Constant(DType::S32, bits) => Some(i64::from(bits as i32).into()),
            Node::Constant(DType::S64, bits) => {
                i32::try_from(bits as i64).ok().map(|small| i64::from(small).into())
            }
            _ => None,
        }
    }

    fn linear(&self, op: Elementwise, operands: &[NodeId]) -> Option<(DType, Affine)> {
        let fits = |sum: &Affine| matches!(self.range(sum), (-0x8000_0000.., ..0x8000_0000));
        let operand = |slot: usize| self.as_sum(operands[slot]).filter(fits);
        let (x, dtype) = (operand(0)?, self.dtype(operands[0]));
        let (dtype, sum) = match op {
            Elementwise::Convert(to @ (DType::S32 | DType::S64)) => (to, x),
            Elementwise::Binary(BinaryOp::Add) => (dtype, x + &operand(1)?),
            Elementwise::Binary(BinaryOp::Subtract) => (dtype, x - &operand(1)?),
            Elementwise::Binary(BinaryOp::Multiply) => match operand(1)? {
                y if y.terms().is_empty() => (dtype, x * y.constant),
                y if x.terms().is_empty() => (dtype, y * x.constant),
                _ => return None,
            },
            _ => return None,
        };
        fits(&sum).then_some((dtype, sum))
    }

    /// Whether each node is one of `roots` or feeds one.
    pub fn reachable(&self, roots: impl IntoIterator<Item = NodeId>) -> Vec<bool> {
        let mut reached = vec![false; self.nodes.len()];
        roots.into_iter().for_each(|root| reached[root.index()] = true);
        for (id, node) in self.nodes().rev() {
            if reached[id.index()] {
                node.operands().for_each(|operand| reached[operand.index()] = true);
            }
        }
        reached
    }

    /// Whether computing a node takes the quotient of an index.
    pub fn divides_for(&self, id: NodeId) -> bool {
        let needed = self.reachable([id]);
        self.nodes().any(|(id, node)| needed[id.index()] && matches!(node, Node::Quotient(..)))
    }

    /// The two factors of each term, if the reduction is a sum of products of `f32` or `f64`.
    pub fn factors(&self) -> Option<[NodeId; 2]> {
        let term = self.term().filter(|&term| matches!(self.dtype(term), DType::F32 | DType::F64))?;
        match (self.reduction.as_ref()?.commutative?, self.node(term)) {
            (BinaryOp::Add, Node::Apply(Elementwise::Binary(BinaryOp::Multiply), factors)) => {
                Some([factors[0], factors[1]])
            }
            _ => None,
        }
    }

    /// What a commutative reduction combines.
    pub fn term(&self) -> Option<NodeId> {
        self.combined(1)
    }

    /// The value so far of a commutative reduction.
    pub fn accumulator(&self) -> Option<NodeId> {
        self.combined(0)
    }

    fn combined(&self, slot: usize) -> Option<NodeId> {
        let reduction = self.reduction.as_ref().filter(|reduction| reduction.commutative.is_some())?;
        self.node(reduction.next[0]).operands().nth(slot)
    }

    /// The number of points in these loops.
    pub fn points(&self, vars: impl IntoIterator<Item = Var>) -> usize {
        vars.into_iter().fold(1, |points, var| points.saturating_mul(self.extents[var]))
    }

    pub fn reduction_vars(&self) -> std::ops::Range<Var> {
        self.outer..self.extents.len()
    }

    fn identity(&self) -> impl Hash + Eq {
        (&self.extents, self.outer, &self.reduction, &self.stores, self.ordered, self.nodes.as_slice())
    }
}

impl PartialEq for Nest {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Nest {}

impl Hash for Nest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
