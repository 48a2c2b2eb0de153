//! Changes of loop variables: merging loops that walk memory as one, and splitting those that do not.

use cranelift_entity::EntityRef;

use super::{Affine, Atom, BufferId, Element, Guard, Nest, Node, NodeId, Reduction, Var};

/// Copies nodes into a new nest, in which each old variable is a sum of new ones.
pub struct Reindexer<'a> {
    old: &'a Nest,
    pub new: Nest,
    vars: Vec<Affine>,
    copies: Vec<Option<NodeId>>,
    pub rename_buffer: &'a dyn Fn(BufferId) -> BufferId,
    /// Conditions added to every load.
    pub guard: Guard,
    /// An old loop that is merging into the one outside it, whose bounds must be restated in both.
    restated: Option<Var>,
}

impl<'a> Reindexer<'a> {
    pub fn new(old: &'a Nest, extents: Vec<usize>, outer: usize, vars: Vec<Affine>) -> Self {
        let new =
            Nest { extents, outer, ordered: old.ordered, source: old.source.clone(), ..Nest::default() };
        Self {
            old,
            new,
            vars,
            copies: vec![None; old.nodes.len()],
            rename_buffer: &|same| same,
            guard: Vec::new(),
            restated: None,
        }
    }

    pub fn with_same_loops(old: &'a Nest) -> Self {
        Self::new(old, old.extents.clone(), old.outer, (0..old.extents.len()).map(Affine::var).collect())
    }

    /// Makes `node` of the new nest stand for `old`.
    pub fn replace(&mut self, old: NodeId, node: Node) {
        self.copies[old.index()] = Some(self.new.add(node));
    }

    pub fn copy(&mut self, id: NodeId) -> NodeId {
        if let Some(copy) = self.copies[id.index()] {
            return copy;
        }
        let node = match self.old.node(id) {
            Node::Apply(op, operands) => {
                let operands: Vec<_> = operands.iter().map(|&operand| self.copy(operand)).collect();
                return *self.copies[id.index()].insert(self.new.apply(*op, &operands));
            }
            Node::Load(element) => Node::Load(self.element(element)),
            Node::Index(dtype, sum) => Node::Index(*dtype, self.sum(sum)),
            Node::Holds(guard) => Node::Holds(self.conditions(guard)),
            Node::Clamp(operand, range) => Node::Clamp(self.copy(*operand), *range),
            Node::Quotient(sum, divisor) => Node::Quotient(self.sum(sum), *divisor),
            leaf => leaf.clone(),
        };
        *self.copies[id.index()].insert(self.new.add(node))
    }

    fn sum(&mut self, sum: &Affine) -> Affine {
        sum.terms().iter().fold(sum.constant.into(), |total, &(atom, coefficient)| {
            let atom = match atom {
                Atom::Var(var) => self.vars[var].clone(),
                Atom::BlockStart(_) => atom.into(),
                Atom::Node(id) => match (self.copies[id.index()], self.old.node(id)) {
                    (None, Node::Quotient(dividend, divisor)) => {
                        let dividend = self.sum(dividend);
                        let quotient = self.new.quotient(&dividend, *divisor, &[]);
                        if let ([(Atom::Node(copy), 1)], 0) = (quotient.terms(), quotient.constant) {
                            self.copies[id.index()] = Some(*copy);
                        }
                        quotient
                    }
                    // A split of loops can show that a position needs no clamp.
                    (_, &Node::Clamp(operand, (low, high)))
                        if let operand = self.copy(operand)
                            && let Some(sum) =
                                self.new.as_sum(operand).filter(|sum| sum.nodes().next().is_none())
                            && let (least, greatest) = self.new.range(&sum)
                            && low <= least
                            && greatest <= high =>
                    {
                        sum
                    }
                    _ => Atom::Node(self.copy(id)).into(),
                },
            };
            total + &(atom * coefficient)
        })
    }

    fn conditions(&mut self, guard: &Guard) -> Guard {
        let copy = |condition: &Affine| match self.restated.filter(|&var| ignores(condition, var)) {
            Some(var) => {
                let (extent, sign) = (self.old.extents[var] as i64, condition.stride(var - 1));
                self.sum(
                    &(condition.clone() * extent
                        + &(Affine::var(var) * sign)
                        + if sign < 0 { extent - 1 } else { 0 }),
                )
            }
            None => self.sum(condition),
        };
        let guard = guard.iter().map(copy).collect();
        self.new.simplify_guard(guard)
    }

    fn element(&mut self, element: &Element) -> Element {
        let guard = [self.conditions(&element.guard), self.guard.clone()].concat();
        let (buffer, index) = ((self.rename_buffer)(element.buffer), self.sum(&element.index));
        Element { buffer, dtype: element.dtype, index, guard }
    }

    /// Copies the stores and the reduction, and so all that they need.
    pub fn finish(mut self) -> Nest {
        self.copy_reduction();
        self.with_stores()
    }

    pub fn copy_reduction(&mut self) {
        self.new.reduction = self.old.reduction.as_ref().map(|reduction| Reduction {
            initial: reduction.initial.iter().map(|&node| self.copy(node)).collect(),
            next: reduction.next.iter().map(|&node| self.copy(node)).collect(),
            commutative: reduction.commutative,
        });
    }

    pub fn with_stores(mut self) -> Nest {
        self.new.stores = self
            .old
            .stores
            .iter()
            .map(|(element, value)| (self.element(element), self.copy(*value)))
            .collect();
        self.new
    }
}

impl Nest {
    /// The same computation in as few loops as keep its indices linear, with no dead nodes.
    pub fn normalized(&self) -> Nest {
        let mut nest = Reindexer::with_same_loops(self).finish().in_memory_order().merged();
        while let Some((var, inner)) = nest.split_that_divides() {
            let split = nest.split(var, inner);
            nest = Reindexer::with_same_loops(&split).finish();
        }
        nest.merged()
    }

    /// Orders the loops of a commutative reduction so that the one with the shortest strides is innermost.
    fn in_memory_order(self) -> Nest {
        let strides = |var: Var| self.loads().map(|load| load.index.stride(var).abs()).max();
        let mut order: Vec<_> = (0..self.extents.len()).collect();
        order[self.outer..].sort_by_key(|&var| std::cmp::Reverse(strides(var)));
        if order.is_sorted() || self.term().is_none() {
            return self;
        }
        let mut vars = vec![Affine::default(); order.len()];
        order.iter().enumerate().for_each(|(new, &old)| vars[old] = Affine::var(new));
        Reindexer::new(&self, order.iter().map(|&old| self.extents[old]).collect(), self.outer, vars).finish()
    }

    /// Merges each run of neighbouring loops that every sum walks as one loop.
    fn merged(self) -> Nest {
        let stored = self.stores.iter().map(|(element, _)| (Some(&element.index), &element.guard[..]));
        let parts: Vec<_> = self.nodes.iter().map(Node::sum_and_guard).chain(stored).collect();
        let continues = |var: Var| {
            let extent = self.extents[var];
            let walks_on = |sum: &Affine| sum.stride(var - 1) == sum.stride(var) * extent as i64;
            let allows = |condition| {
                walks_on(condition) || (!extent.is_multiple_of(WHOLE_VECTORS) && ignores(condition, var))
            };
            var != 0
                && var != self.outer
                && parts.iter().all(|(sum, guard)| sum.is_none_or(walks_on) && guard.iter().all(allows))
        };
        let mut continuing: Vec<_> = (0..self.extents.len()).map(continues).collect();
        // A restated condition is new to the loops on either side, so only one is restated at a time.
        let is_restated = |&var: &Var| {
            continuing[var] && parts.iter().flat_map(|part| part.1).any(|condition| ignores(condition, var))
        };
        let restated = (0..self.extents.len()).rfind(is_restated);
        if restated.is_some() {
            continuing = (0..self.extents.len()).map(|var| Some(var) == restated).collect();
        }
        if !continuing.contains(&true) {
            return self;
        }
        let (mut extents, mut vars) = (Vec::new(), Vec::new());
        for (var, &extent) in self.extents.iter().enumerate() {
            let mut merged = extent;
            if continuing[var] {
                merged *= extents.pop().unwrap_or(1);
                vars[var - 1] = Affine::default();
            }
            vars.push(Affine::var(extents.len()));
            extents.push(merged);
        }
        let outer = continuing[..self.outer].iter().filter(|&&continues| !continues).count();
        let merged = Reindexer { restated, ..Reindexer::new(&self, extents, outer, vars) }.finish();
        if restated.is_some() { merged.merged() } else { merged }
    }

    /// A loop, and the extent of an inner loop to split off it, that takes it out of a quotient.
    fn split_that_divides(&self) -> Option<(Var, usize)> {
        self.nodes.iter().find_map(|node| {
            let Node::Quotient(sum, divisor) = node else { return None };
            (0..self.extents.len()).find_map(|var| {
                let stride = sum.stride(var).abs();
                let inner = (stride != 0 && divisor % stride == 0).then(|| (divisor / stride) as usize)?;
                let extent = self.extents[var];
                (1 < inner && inner < extent && extent.is_multiple_of(inner)).then_some((var, inner))
            })
        })
    }

    fn split(&self, var: Var, inner: usize) -> Nest {
        let mut extents = self.extents.clone();
        extents.splice(var..=var, [self.extents[var] / inner, inner]);
        let mut vars: Vec<_> =
            (0..self.extents.len()).map(|old| Affine::var(old + usize::from(old >= var))).collect();
        vars[var] = Affine::var(var) * inner as i64 + &vars[var];
        Reindexer::new(self, extents, self.outer + usize::from(var < self.outer), vars).finish()
    }
}

/// A loop of a multiple of this many turns fills its vectors without being merged.
const WHOLE_VECTORS: usize = 16;

/// Whether a condition is a bound on the loop outside `var` that does not involve `var`.
fn ignores(condition: &Affine, var: Var) -> bool {
    condition.stride(var) == 0 && condition.stride(var - 1).abs() == 1
}
