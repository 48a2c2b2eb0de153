//! Rewrites a function so that each compiled level is a function under an `XlaCompile`/`XlaRun` pair.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use xlarun_proto::Message;
use xlarun_proto::tensorflow::attr_value::{ListValue, Value};
use xlarun_proto::tensorflow::op_def::ArgDef;
use xlarun_proto::tensorflow::{
    AttrValue, DataType, FunctionDef, FunctionDefLibrary, NameAttrList, NodeDef, OpDef,
};
use xxhash_rust::xxh3::xxh3_64;

use crate::levels::{assign, is_compiled};
use crate::meetings::schedule;
use crate::streams::STEP;
use crate::{Function, Library, Node, Placement, Source};

/// The `mode` of the pairs that a partition holds.
pub const NESTED_MODE: &str = "_nested";

/// A function for TensorFlow's executor to run in place of another.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Partition {
    /// A serialised `FunctionDefLibrary` to add to the original function's.
    pub functions: Vec<u8>,
    pub entry: String,
    /// How many parts of it run under a pair.
    pub parts: usize,
}

impl Partition {
    /// The function itself, with nothing compiled.
    pub fn whole(function: &Function) -> Self {
        Self { functions: Vec::new(), entry: function.name().into(), parts: 0 }
    }
}

/// Splits the library's entry. Nodes that are `ordered` keep their order, and the functions of loops,
/// branches and calls that stay with the executor are put under pairs of their own. `settings` are
/// string attributes for every `XlaCompile`.
pub fn partition(
    library: &Library,
    placements: &[Placement],
    ordered: impl Fn(&Node) -> bool,
    settings: &[(&str, &[u8])],
) -> Partition {
    let function = library.entry();
    // Any op that the executor runs may fail, and later updates must then not be applied.
    let can_fail = |node: &Node, placement| placement == Placement::Executor && !node.inputs.is_empty();
    let nodes = function.nodes.iter().zip(placements);
    let ordered: Vec<_> =
        nodes.map(|(node, &placement)| ordered(node) || can_fail(node, placement)).collect();
    let Some(schedule) = schedule(library, &ordered) else { return Partition::whole(function) };
    let levels = assign(function, placements, &ordered, &schedule);
    let mut members = BTreeMap::<usize, Vec<usize>>::new();
    for &position in &schedule.order {
        levels[position].iter().for_each(|&level| members.entry(level).or_default().push(position));
    }
    let leaves_a_constant = function
        .nodes
        .iter()
        .zip(placements)
        .any(|(node, &placement)| node.op() == "Const" && placement == Placement::Executor);
    if function.has_cycle || (members.keys().eq(&[0]) && !leaves_a_constant) {
        return Partition::whole(function);
    }
    let mut leaves_level = FxHashSet::from_iter(function.results.iter().copied());
    for (node, level) in function.nodes.iter().zip(&levels).filter(|(_, level)| level.is_some()) {
        leaves_level
            .extend(node.inputs.iter().filter(|input| input.node().is_some_and(|n| levels[n] != *level)));
    }
    let tag = xxh3_64(format!("{placements:?}").as_bytes());
    let entry = format!("{}_split_{tag:x}", function.name());
    let mut outliner = Outliner { library, settings, entry, levels, leaves_level, ..Outliner::new(library) };
    for (level, nodes) in members {
        if is_compiled(level) && nodes.iter().any(|&node| does_work(&function.nodes[node])) {
            outliner.compile(level, &nodes, nodes.iter().any(|&node| ordered[node]));
        } else {
            let meetings = &schedule.meetings;
            for together in nodes.chunk_by(|&x, &y| meetings[x].is_some() && meetings[x] == meetings[y]) {
                match *together {
                    [node] => outliner.keep(node, ordered[node]),
                    _ => outliner.keep_together(together),
                }
            }
        }
    }
    outliner.finish()
}

fn does_work(node: &Node) -> bool {
    !matches!(
        node.op(),
        "Const" | "Identity" | "IdentityN" | "NoOp" | "Shape" | "ReadVariableOp" | "StopGradient"
    )
}

struct Outliner<'a> {
    library: &'a Library,
    settings: &'a [(&'a str, &'a [u8])],
    entry: String,
    levels: Vec<Option<usize>>,
    leaves_level: FxHashSet<Source>,
    nodes: Vec<NodeDef>,
    added: BTreeMap<String, FunctionDef>,
    /// The outputs of pairs, by the tensors that they stand for.
    renamed: FxHashMap<Source, String>,
    last_ordered: Option<String>,
    parts: usize,
}

impl<'a> Outliner<'a> {
    fn new(library: &'a Library) -> Self {
        let constants = library.entry().nodes.iter().filter(|node| node.op() == "Const");
        Self {
            library,
            settings: &[],
            entry: String::new(),
            levels: Vec::new(),
            leaves_level: FxHashSet::default(),
            nodes: constants.map(|node| node.def.clone()).collect(),
            added: BTreeMap::new(),
            renamed: FxHashMap::default(),
            last_ordered: None,
            parts: 0,
        }
    }

    fn keep(&mut self, position: usize, ordered: bool) {
        let node = &self.library.entry().nodes[position];
        let mut def = node.def.clone();
        def.attr.remove("_class");
        for (name, source) in def.input.iter_mut().zip(&node.inputs) {
            self.renamed.get(source).into_iter().for_each(|new| name.clone_from(new));
        }
        if ordered {
            def.input.extend(self.last_ordered.replace(format!("^{}", def.name)));
        }
        let op = node.op().trim_start_matches("Stateless").trim_start_matches("Stateful");
        if matches!(op, "If" | "Case" | "While" | "PartitionedCall") {
            // Otherwise the call would go to XLA.
            def.attr.remove("_XlaMustCompile");
            let parts = self.parts;
            for attr in def.attr.iter_mut().filter(|(name, _)| !name.starts_with('_')) {
                match &mut attr.1.value {
                    Some(Value::Func(callee)) => self.wrap(node, callee),
                    Some(Value::List(list)) => {
                        list.func.iter_mut().for_each(|callee| self.wrap(node, callee))
                    }
                    _ => {}
                }
            }
            if self.parts > parts {
                def.op = if op == "PartitionedCall" { "StatefulPartitionedCall" } else { op }.into();
            }
        }
        self.nodes.push(def);
    }

    /// Keeps nodes that start together, after the ordered nodes before them and before those after them.
    fn keep_together(&mut self, positions: &[usize]) {
        let (before, mut controls) = (self.last_ordered.take(), Vec::new());
        for &position in positions {
            self.last_ordered.clone_from(&before);
            self.keep(position, true);
            controls.extend(self.last_ordered.take());
        }
        let name = format!("xlarun{}_met_{}", self.entry.len(), self.nodes.len());
        self.last_ordered = Some(format!("^{name}"));
        self.nodes.push(NodeDef { name, op: "NoOp".into(), input: controls, ..NodeDef::default() });
    }

    /// Points `callee` at a function that runs it under a pair.
    fn wrap(&mut self, caller: &Node, callee: &mut NameAttrList) {
        let Some(function) = self.library.get(&callee.name).filter(|f| f.nodes.iter().any(does_work)) else {
            return;
        };
        let signature = &function.signature;
        let inputs: Vec<_> = signature.input_arg.iter().map(|arg| (arg.name.clone(), arg.r#type())).collect();
        let results: Vec<_> = signature.output_arg.iter().map(ArgDef::r#type).collect();
        let mut nodes = self.pair("xlarun", &callee.name, &inputs, &results);
        let step = caller.step(Some(&callee.name));
        nodes[0].attr.insert(STEP.into(), AttrValue { value: Some(Value::I(step as i64)) });
        // A handle that came out of the pair would be tied to the pair's device.
        let returned = function.results.iter().enumerate().map(|(index, &result)| match result {
            Source::Parameter(from) if inputs[from].1 == DataType::DtResource => inputs[from].0.clone(),
            _ => format!("xlarun:results:{index}"),
        });
        callee.name += &format!("_paired_{step:x}");
        let wrapper =
            define(&callee.name, &inputs, nodes.into(), returned.zip(results).collect(), ["xlarun".into()]);
        self.added.insert(callee.name.clone(), wrapper);
    }

    fn compile(&mut self, level: usize, members: &[usize], ordered: bool) {
        let function = self.library.entry();
        let (mut nodes, mut results, mut stateful) = (Vec::new(), Vec::new(), Vec::new());
        let (mut arguments, mut parameters, mut copied) =
            (Vec::new(), FxHashMap::default(), FxHashSet::default());
        let prefix = format!("xlarun{}", self.entry.len());
        for &position in members {
            let node = &function.nodes[position];
            let mut def = node.def.clone();
            def.attr.remove("_class");
            for (name, source) in def.input.iter_mut().zip(&node.inputs) {
                match source.node().map(|producer| (producer, self.levels[producer])) {
                    Some((_, Some(other))) if other == level => {}
                    Some((constant, None)) => {
                        nodes.extend(copied.insert(constant).then(|| function.nodes[constant].def.clone()));
                    }
                    _ => {
                        let index = *parameters.entry(*source).or_insert_with(|| {
                            arguments.push((
                                self.renamed.get(source).unwrap_or(name).clone(),
                                function.dtype(*source),
                            ));
                            arguments.len() - 1
                        });
                        *name = format!("{prefix}_input_{index}");
                    }
                }
            }
            if node.is_stateful {
                def.input.extend(stateful.last().map(|earlier| format!("^{earlier}")));
                stateful.push(def.name.clone());
            }
            let outputs = (0..node.outputs.len()).map(|index| Source::Output { node: position, index });
            results.extend(outputs.filter(|output| self.leaves_level.contains(output)));
            nodes.push(def);
        }
        let (name, run) = (format!("{}_{level}", self.entry), format!("{prefix}_{level}"));
        let types: Vec<_> = results.iter().map(|&result| function.dtype(result)).collect();
        let returned =
            results.iter().map(|&result| function.tensor_name(result)).zip(types.clone()).collect();
        let parameters: Vec<_> =
            arguments.iter().zip(0..).map(|(x, i)| (format!("{prefix}_input_{i}"), x.1)).collect();
        self.added.insert(name.clone(), define(&name, &parameters, nodes, returned, stateful.pop()));

        let mut pair = self.pair(&run, &name, &arguments, &types);
        if ordered {
            pair[0].input.extend(self.last_ordered.replace(format!("^{run}")));
        }
        self.nodes.extend(pair);
        self.renamed
            .extend(results.into_iter().zip(0..).map(|(result, i)| (result, format!("{run}:results:{i}"))));
    }

    /// `XlaCompile`, and the `XlaRun` named `name`.
    fn pair(
        &mut self,
        name: &str,
        function: &str,
        inputs: &[(String, DataType)],
        results: &[DataType],
    ) -> [NodeDef; 2] {
        self.parts += 1;
        let types = |types: Vec<DataType>| {
            Value::List(ListValue {
                r#type: types.into_iter().map(Into::into).collect(),
                ..Default::default()
            })
        };
        let node = |name: String, op: &str, attrs: Vec<(&str, Value)>| NodeDef {
            name,
            op: op.into(),
            input: inputs.iter().map(|input| input.0.clone()).collect(),
            attr: (attrs.into_iter().chain([("Targs", types(inputs.iter().map(|input| input.1).collect()))]))
                .map(|(name, value)| (name.into(), AttrValue { value: Some(value) }))
                .collect(),
            ..Default::default()
        };
        let mut attrs = vec![
            ("function", Value::Func(NameAttrList { name: function.into(), ..Default::default() })),
            ("mode", Value::S(NESTED_MODE.into())),
            ("fallback", Value::B(true)),
        ];
        attrs.extend(self.settings.iter().map(|&(name, value)| (name, Value::S(value.into()))));
        let mut run = node(name.into(), "XlaRun", vec![("Tresults", types(results.into()))]);
        run.input.push(format!("{name}_compile:key:0"));
        [node(format!("{name}_compile"), "XlaCompile", attrs), run]
    }

    fn finish(self) -> Partition {
        let function = self.library.entry();
        let inputs: Vec<_> =
            function.signature.input_arg.iter().map(|arg| (arg.name.clone(), arg.r#type())).collect();
        let name =
            |result| self.renamed.get(&result).cloned().unwrap_or_else(|| function.tensor_name(result));
        let returned =
            function.results.iter().map(|&result| (name(result), function.dtype(result))).collect();
        let last = self.last_ordered.map(|control| control[1..].to_owned());
        let entry = define(&self.entry, &inputs, self.nodes, returned, last);
        let functions = FunctionDefLibrary {
            function: self.added.into_values().chain([entry]).collect(),
            ..Default::default()
        };
        Partition { functions: functions.encode_to_vec(), entry: self.entry, parts: self.parts }
    }
}

/// A function that returns the tensors named in `results`, and always runs the nodes in `must_run`.
fn define(
    name: &str,
    parameters: &[(String, DataType)],
    nodes: Vec<NodeDef>,
    results: Vec<(String, DataType)>,
    must_run: impl IntoIterator<Item = String>,
) -> FunctionDef {
    let arg = |name: String, dtype: DataType| ArgDef { name, r#type: dtype.into(), ..Default::default() };
    let control_ret: BTreeMap<_, _> = must_run.into_iter().map(|node| (node.clone(), node)).collect();
    let signature = OpDef {
        name: name.into(),
        input_arg: parameters.iter().map(|(name, dtype)| arg(name.clone(), *dtype)).collect(),
        output_arg: results
            .iter()
            .zip(0..)
            .map(|(result, i)| arg(format!("xlarun_output_{i}"), result.1))
            .collect(),
        control_output: control_ret.keys().cloned().collect(),
        is_stateful: true,
        ..Default::default()
    };
    let ret =
        signature.output_arg.iter().zip(results).map(|(arg, result)| (arg.name.clone(), result.0)).collect();
    FunctionDef { signature: Some(signature), node_def: nodes, ret, control_ret, ..Default::default() }
}
