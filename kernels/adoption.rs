//! Finds what would behave otherwise if a running program's `tf.function` moved to compiled code and back.

use rustc_hash::FxHashMap;
use xlarun_api::Survey;
use xlarun_graph::{Function, Library, Node, Source};
use xlarun_lower::is_ordered;

/// Bounds the recursion over calls. Lowering refuses a function that goes deeper.
const MAX_DEPTH: usize = 200;

pub fn survey(library: &Library) -> Survey {
    let nodes = library.functions().flat_map(|function| &function.nodes);
    Survey {
        objection: objection(library),
        parameters: library.entry().signature.input_arg.len(),
        functions: library.functions().count(),
        ops: nodes.filter(|node| !matches!(node.op(), "Const" | "Identity" | "NoOp")).count(),
    }
}

/// Why the library's entry must stay with TensorFlow, if it must.
fn objection(library: &Library) -> Option<String> {
    let entry = library.entry();
    let mut nodes = library.functions().flat_map(|function| &function.nodes);
    nodes.find_map(|node| objection_to(node, library)).map(String::from).or_else(|| {
        let wanted = vec![true; entry.results.len()];
        Pruning { library, known: FxHashMap::default() }.used_parameters(entry, wanted, 0).err()
    })
}

fn objection_to(node: &Node, library: &Library) -> Option<&'static str> {
    let reads_variable =
        |function: &Function| function.nodes.iter().any(|node| node.op() == "ReadVariableOp");
    if node.is_stateful && (node.int("seed"), node.int("seed2")) != (0, 0) {
        Some("it has a seeded random op, whose stream would start again")
    } else if node.op().starts_with("Collective") {
        Some("it communicates with other workers")
    } else if library.get(node.function("cond")).is_some_and(reads_variable) {
        Some("a loop waits on a variable, which compiled code would keep locked")
    } else {
        None
    }
}

/// Follows TensorFlow's pruning of unused ops. Compiled code makes their checks all the same, so it could
/// raise an error that the program has never seen.
struct Pruning<'l> {
    library: &'l Library,
    /// The parameters that a function uses, by its name and the results that are wanted of it.
    known: FxHashMap<(&'l str, Vec<bool>), Vec<bool>>,
}

impl<'l> Pruning<'l> {
    /// Fails with the objection, if there is one.
    fn used_parameters(
        &mut self,
        function: &'l Function,
        wanted: Vec<bool>,
        depth: usize,
    ) -> Result<Vec<bool>, String> {
        let key = (function.name(), wanted);
        if let Some(used) = self.known.get(&key) {
            return Ok(used.clone());
        } else if depth > MAX_DEPTH || function.has_cycle {
            return Err("its control flow cannot be compiled".into());
        }
        let mut uses = Uses::none(function);
        function.results.iter().zip(&key.1).filter(|(_, wanted)| **wanted).for_each(|(&x, _)| uses.add(x));
        let from_data = from_data(function);
        for (position, node) in function.nodes.iter().enumerate().rev() {
            let outputs = std::mem::take(&mut uses.outputs[position]);
            let is_live = node.is_stateful || uses.is_awaited[position] || outputs.contains(&true);
            if !is_live && from_data[position] && is_ordered(node) {
                return Err(format!("TensorFlow skips its unused {}, which compiled code checks", node.op()));
            }
            let inputs = self.used_inputs(node, outputs, depth)?;
            if is_live {
                node.inputs.iter().zip(inputs).filter(|(_, used)| *used).for_each(|(&x, _)| uses.add(x));
                node.controls.iter().for_each(|&earlier| uses.is_awaited[earlier] = true);
            }
        }
        self.known.insert(key, uses.parameters.clone());
        Ok(uses.parameters)
    }

    fn used_inputs(&mut self, node: &Node, outputs: Vec<bool>, depth: usize) -> Result<Vec<bool>, String> {
        let (library, mut used) = (self.library, vec![true; node.inputs.len()]);
        let is_call = node.op().ends_with("PartitionedCall") || library.get(node.op()).is_some();
        let returns_outputs = is_call || node.op().ends_with("If") || node.op().ends_with("Case");
        for callee in node.functions().chain([node.op()]).filter_map(|name| library.get(name)) {
            let wanted = if returns_outputs { outputs.clone() } else { vec![true; callee.results.len()] };
            let parameters = self.used_parameters(callee, wanted, depth + 1)?;
            if is_call {
                used = parameters;
            }
        }
        Ok(used)
    }
}

/// What the live nodes of a function need.
struct Uses {
    parameters: Vec<bool>,
    outputs: Vec<Vec<bool>>,
    is_awaited: Vec<bool>,
}

impl Uses {
    fn none(function: &Function) -> Self {
        Self {
            parameters: vec![false; function.signature.input_arg.len()],
            outputs: function.nodes.iter().map(|node| vec![false; node.outputs.len()]).collect(),
            is_awaited: vec![false; function.nodes.len()],
        }
    }

    fn add(&mut self, source: Source) {
        match source {
            Source::Parameter(index) => self.parameters[index] = true,
            Source::Output { node, index } => self.outputs[node][index] = true,
        }
    }
}

/// For each node, whether it depends on more than shapes and constants. Gradients leave much unused
/// arithmetic on shapes behind, which is settled at compile time.
fn from_data(function: &Function) -> Vec<bool> {
    let mut found = Vec::with_capacity(function.nodes.len());
    for node in &function.nodes {
        let reads_data = node.inputs.iter().any(|input| input.node().is_none_or(|earlier| found[earlier]));
        let reads_shape = matches!(node.op(), "Shape" | "ShapeN" | "Size" | "Rank" | "VariableShape");
        found.push((reads_data || node.is_stateful) && !reads_shape);
    }
    found
}
