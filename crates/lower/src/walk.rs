//! The walk over a function's nodes.

use xlarun_graph::{Function, Node, Placement, Source};
use xlarun_hlo::Label;
use xlarun_proto::{Code, Status};

use crate::Refusal;
use crate::call::Call;
use crate::constants::{Constancy, SMALL};
use crate::frame::{Lowering, Result, Stop, invalid, unsupported};
use crate::item::{Item, Symbol, Tree};
use crate::masked::lower_where;
use crate::support::{can_evaluate, can_expand, is_ordered, objection, writes_in_place};
use crate::table::{self, Entry};

/// How deeply calls, loops and branches may nest.
const MAX_DEPTH: usize = 200;
/// How many nodes may be lowered, counting each time that a function is called or a loop's body is tried.
const MAX_NODES: usize = 1 << 24;

/// A function's results, or `None` for those that depend on a refused node.
pub struct Walked {
    pub results: Vec<Option<Item>>,
    pub placements: Vec<Placement>,
}

impl Walked {
    pub fn is_whole(&self) -> bool {
        self.placements.iter().all(|placement| matches!(placement, Placement::Dead | Placement::Compiled))
    }
}

impl<'l> Lowering<'l> {
    /// Lowers a call of the named function into the innermost frame.
    pub fn call(&mut self, name: &str, arguments: &[Item]) -> Result<Vec<Item>> {
        let Some(function) = self.library.get(name) else {
            return invalid(format!("there is no function named {name}"));
        };
        let walked = stacker::maybe_grow(256 << 10, 4 << 20, || self.walk(function, arguments))?;
        if walked.is_whole() { Ok(walked.results.into_iter().flatten().collect()) } else { Err(Stop::Nested) }
    }

    /// Lowers what it can of a function, and notes a refusal for each node that it cannot.
    pub fn walk(&mut self, function: &'l Function, arguments: &[Item]) -> Result<Walked> {
        self.nodes_lowered += function.nodes.len();
        if function.has_cycle {
            return unsupported("it has a loop of TensorFlow 1's control flow");
        } else if self.path.len() > MAX_DEPTH {
            return unsupported(format!("calls, loops and branches are nested more than {MAX_DEPTH} deep"));
        } else if self.nodes_lowered > MAX_NODES {
            return unsupported(format!("with its nested calls and loops it has more than {MAX_NODES} ops"));
        } else if arguments.len() != function.signature.input_arg.len() {
            let wanted = function.signature.input_arg.len();
            return invalid(format!("{} takes {wanted} arguments, not {}", function.name(), arguments.len()));
        }
        let mut outputs: Vec<Vec<Item>> = vec![Vec::new(); function.nodes.len()];
        let fetch = |outputs: &[Vec<Item>], source: &Source| match *source {
            Source::Parameter(index) => Some(arguments[index].clone()),
            Source::Output { node, index } => outputs[node].get(index).cloned(),
        };
        let mut placements = vec![Placement::Dead; function.nodes.len()];
        let live = function.live(is_ordered);
        for (position, node) in function.nodes.iter().enumerate().filter(|(position, _)| live[*position]) {
            let depth = self.frames.len();
            self.path.push((function, node));
            self.builder().borrow_mut().set_source(&Label::new(&node.def.name));
            let lowered =
                match node.inputs.iter().map(|source| fetch(&outputs, source)).collect::<Option<Vec<_>>>() {
                    Some(inputs) => self.lower_node(node, &inputs).map(|items| outputs[position] = items),
                    None => self.foresee(node),
                };
            self.path.pop();
            self.frames.truncate(depth);
            placements[position] =
                lowered.map_or_else(|stop| self.refuse(function, node, stop), |()| Placement::Compiled);
        }
        Ok(Walked {
            results: function.results.iter().map(|source| fetch(&outputs, source)).collect(),
            placements,
        })
    }

    pub fn refuse(&mut self, function: &Function, node: &Node, stop: Stop) -> Placement {
        let (reason, placement) = match stop {
            Stop::Refused(reason) => (reason, Placement::Executor),
            Stop::NeedsValue => {
                (Status::unimplemented("the shape of its output depends on data"), Placement::AfterCut)
            }
            Stop::Nested | Stop::Delegate => return Placement::Executor,
        };
        let (function, op) = (function.name().into(), node.op().into());
        self.refusals.push(Refusal { function, node: node.def.name.clone(), op, reason });
        placement
    }

    pub fn note_borrowed(&mut self, reason: Status) {
        let Some(&(function, node)) = self.path.last() else { return };
        let (function, op) = (function.name().into(), node.op().into());
        let refusal = Refusal { function, node: node.def.name.clone(), op, reason };
        if !self.borrowed.contains(&refusal) {
            self.borrowed.push(refusal);
        }
    }

    /// Whether a node whose inputs are not known yet is likely to compile once they are.
    fn foresee(&mut self, node: &'l Node) -> Result<()> {
        if let Some(reason) = self.objection(node) {
            return unsupported(reason);
        }
        let is_call = self.library.get(node.op()).is_some();
        if !is_call && !self.has_lowering(node) {
            return unsupported("there is no lowering for this op on these types");
        }
        let refusals = self.refusals.len();
        for function in node.functions().chain([node.op()]).filter_map(|name| self.library.get(name)) {
            self.nodes_lowered += function.nodes.len();
            if self.path.len() > MAX_DEPTH || self.nodes_lowered > MAX_NODES {
                break;
            }
            for (inner, _) in function.nodes.iter().zip(function.live(is_ordered)).filter(|(_, live)| *live) {
                self.path.push((function, inner));
                let foreseen = self.foresee(inner);
                self.path.pop();
                foreseen.map_err(|stop| self.refuse(function, inner, stop)).ok();
            }
        }
        if self.refusals.len() == refusals { Ok(()) } else { Err(Stop::Nested) }
    }

    fn objection(&self, node: &Node) -> Option<&'static str> {
        // Compiled code lets equal tensors share memory.
        let mut nodes = self.library.functions().flat_map(|function| &function.nodes);
        if matches!(node.op(), "DeepCopy" | "Empty") && nodes.any(writes_in_place) {
            return Some("an op may write to its output in place");
        }
        objection(node.op())
    }

    fn has_lowering(&self, node: &Node) -> bool {
        table::entry(node.op()).is_some() || self.kernels.xla_constant_inputs(&node.detached(), 0).is_some()
    }

    fn lower_node(&mut self, node: &'l Node, inputs: &[Item]) -> Result<Vec<Item>> {
        if self.library.get(node.op()).is_some() {
            self.call(node.op(), inputs)
        } else if self.masks.is_empty() {
            self.lower_op(node, inputs)
        } else {
            self.lower_among_masks(node, inputs)
        }
    }

    pub fn lower_op(&mut self, node: &'l Node, inputs: &[Item]) -> Result<Vec<Item>> {
        let entry = table::entry(node.op());
        let builder = self.builder();
        let tensors: Option<Vec<_>> =
            inputs.iter().map(|x| if let &Tree::Tensor(x) = x { Some(x) } else { None }).collect();
        if let Some(tensors) = tensors.as_ref().filter(|_| !matches!(entry, Some(Entry::Items(_))))
            && let Some(folded) = self.fold_if_cheap(node, tensors)
        {
            return Ok(folded.into_iter().map(Tree::Tensor).collect());
        }
        let call = &mut Call { lowering: self, builder: &builder, node, inputs };
        if node.op() == "Where" && call.lowering.allows_masks {
            return lower_where(call);
        }
        let checked = |outcome| match (builder.borrow_mut().take_error(), outcome) {
            (Some(error), _) => Err(Stop::from(error)),
            (None, outcome) => outcome,
        };
        let exprs = match entry {
            _ if let Some(reason) = call.lowering.objection(node) => unsupported(reason),
            Some(Entry::Items(lower)) => {
                let items = lower(call);
                checked(Ok(Vec::new()))?;
                return items.and_then(|items| counted(items, node));
            }
            Some(entry) => match checked(entry.apply(call)) {
                Err(Stop::Delegate) => checked(call.delegate()),
                outcome => outcome,
            },
            None => checked(call.delegate()),
        };
        let exprs = match exprs {
            Err(Stop::Refused(reason)) if reason.code == Code::UNIMPLEMENTED => call.borrow_kernel(reason),
            outcome => outcome,
        }?;
        let values: Vec<_> = exprs.iter().map(|expr| expr.value).collect();
        let outputs = values.into_iter().map(|value| self.define(value)).collect();
        let outputs = counted(outputs, node)?;
        if let Some(tensors) = tensors {
            self.record(node, tensors, &outputs);
        }
        Ok(outputs.into_iter().map(Tree::Tensor).collect())
    }

    /// Computes a node now, if that is quicker than compiling it or it cannot be compiled.
    fn fold_if_cheap(&mut self, node: &Node, inputs: &[Symbol]) -> Option<Vec<Symbol>> {
        let is_ready = |&input: &Symbol| {
            self.symbols[input].constancy == Constancy::Static
                && (self.ty(input).elements() <= SMALL || objection(node.op()).is_some())
        };
        if inputs.is_empty()
            || !inputs.iter().all(is_ready)
            || !can_evaluate(node)
            || can_expand(node.op())
            || !self.has_lowering(node)
        {
            return None;
        }
        let literals = inputs.iter().map(|&input| self.known(input)).collect::<Option<_>>()?;
        Some(
            self.fold(node, literals)
                .ok()?
                .into_iter()
                .map(|literal| self.define_constant(literal))
                .collect(),
        )
    }
}

fn counted<T>(outputs: Vec<T>, node: &Node) -> Result<Vec<T>> {
    if outputs.len() == node.outputs.len() {
        Ok(outputs)
    } else {
        invalid("it has the wrong number of outputs")
    }
}
