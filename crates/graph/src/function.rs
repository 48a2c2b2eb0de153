//! A `FunctionDef` with its names resolved and its nodes in order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use xlarun_proto::Status;
use xlarun_proto::tensorflow::attr_value::Value;
use xlarun_proto::tensorflow::op_def::ArgDef;
use xlarun_proto::tensorflow::{DataType, FunctionDef, OpDef};

use crate::Node;

/// Where a tensor comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Parameter(usize),
    Output { node: usize, index: usize },
}

impl Source {
    pub fn node(self) -> Option<usize> {
        match self {
            Self::Parameter(_) => None,
            Self::Output { node, .. } => Some(node),
        }
    }
}

#[derive(Debug)]
pub struct Function {
    /// The definition without its nodes.
    pub def: FunctionDef,
    pub signature: OpDef,
    /// Each after its predecessors, and otherwise in the order that they were traced. Empty if the
    /// graph has a cycle.
    pub nodes: Vec<Node>,
    pub results: Vec<Source>,
    /// Whether it uses TensorFlow 1's loops, which are cycles in the graph.
    pub has_cycle: bool,
}

impl Function {
    pub(crate) fn parse(
        mut def: FunctionDef,
        op_def: &mut dyn FnMut(&str) -> Result<Arc<OpDef>, Status>,
    ) -> Result<Self, Status> {
        let signature = def.signature.take().unwrap_or_default();
        let mut nodes = Vec::new();
        for mut def in std::mem::take(&mut def.node_def) {
            let op = op_def(&def.op)?;
            for attr in &op.attr {
                if let Some(default) = &attr.default_value
                    && !def.attr.contains_key(&attr.name)
                {
                    def.attr.insert(attr.name.clone(), default.clone());
                }
            }
            let mut node = Node {
                def,
                inputs: vec![],
                controls: vec![],
                outputs: vec![],
                op_def: op.clone(),
                is_stateful: op.is_stateful,
            };
            node.outputs = op.output_arg.iter().flat_map(|output| types_of(output, &node)).collect();
            nodes.push(node);
        }

        let parameters: FxHashMap<_, _> =
            signature.input_arg.iter().map(|arg| arg.name.as_str()).zip(0..).collect();
        let positions: FxHashMap<_, _> = nodes.iter().map(|node| node.def.name.as_str()).zip(0..).collect();
        let find = |name: &str| {
            let Some((producer, port)) = name.split_once(':') else {
                return parameters.get(name).copied().map(Source::Parameter);
            };
            let (node, (output, index)): (usize, _) = (*positions.get(producer)?, port.split_once(':')?);
            let before = nodes[node].op_def.output_arg.iter().take_while(|arg| arg.name != output);
            let index = before.map(|arg| types_of(arg, &nodes[node]).len()).sum::<usize>()
                + index.parse::<u32>().ok()? as usize;
            (index < nodes[node].outputs.len()).then_some(Source::Output { node, index })
        };
        let resolve = |name: &str| {
            find(name)
                .ok_or_else(|| Status::invalid(format!("{} has no tensor named {name:?}", signature.name)))
        };
        let mut edges = Vec::new();
        for node in &nodes {
            let data = node.def.input.iter().filter(|name| !name.starts_with('^')).map(|name| resolve(name));
            let controls = node.def.input.iter().filter_map(|name| positions.get(name.strip_prefix('^')?));
            edges.push((data.collect::<Result<Vec<_>, _>>()?, controls.copied().collect()));
        }
        let returned =
            signature.output_arg.iter().map(|arg| resolve(def.ret.get(&arg.name).map_or("", |name| name)));
        let results = returned.collect::<Result<_, _>>()?;
        for (node, edges) in nodes.iter_mut().zip(edges) {
            (node.inputs, node.controls) = edges;
            node.def.input.retain(|name| !name.starts_with('^'));
        }
        let mut function = Self { def, signature, nodes, results, has_cycle: false };
        function.sort();
        Ok(function)
    }

    pub fn name(&self) -> &str {
        &self.signature.name
    }

    /// What the user calls a parameter.
    pub fn parameter_name(&self, index: usize) -> &str {
        let attrs = self.def.arg_attr.get(&(index as u32));
        match attrs.and_then(|attrs| attrs.attr.get("_user_specified_name")?.value.as_ref()) {
            Some(Value::S(name)) => str::from_utf8(name).unwrap_or_default(),
            _ => self.signature.input_arg.get(index).map_or("", |parameter| &parameter.name),
        }
    }

    pub fn dtype(&self, source: Source) -> DataType {
        match source {
            Source::Parameter(index) => self.signature.input_arg[index].r#type(),
            Source::Output { node, index } => self.nodes[node].outputs[index],
        }
    }

    /// How a `FunctionDef` refers to a tensor.
    pub(crate) fn tensor_name(&self, source: Source) -> String {
        let (node, index) = match source {
            Source::Parameter(index) => return self.signature.input_arg[index].name.clone(),
            Source::Output { node, index } => (&self.nodes[node], index),
        };
        let ports = node
            .op_def
            .output_arg
            .iter()
            .flat_map(|arg| (0..types_of(arg, node).len()).map(move |i| (arg, i)));
        ports.skip(index).take(1).map(|(arg, i)| format!("{}:{}:{i}", node.def.name, arg.name)).collect()
    }

    /// Whether each node feeds a result or a node that `must_run`, or is one.
    pub fn live(&self, must_run: impl Fn(&Node) -> bool) -> Vec<bool> {
        let mut live = vec![false; self.nodes.len()];
        self.results.iter().filter_map(|result| result.node()).for_each(|node| live[node] = true);
        for (position, node) in self.nodes.iter().enumerate().rev() {
            live[position] = live[position] || must_run(node);
            if live[position] {
                node.predecessors().for_each(|earlier| live[earlier] = true);
            }
        }
        live
    }

    fn sort(&mut self) {
        if self.nodes.iter().enumerate().all(|(at, node)| node.predecessors().all(|earlier| earlier < at)) {
            return;
        }
        let count = self.nodes.len();
        let (mut waiting, mut successors) = (vec![0; count], vec![Vec::new(); count]);
        for (position, node) in self.nodes.iter().enumerate() {
            for earlier in node.predecessors() {
                waiting[position] += 1;
                successors[earlier].push(position);
            }
        }
        let mut ready: BinaryHeap<_> = (0..count).filter(|&node| waiting[node] == 0).map(Reverse).collect();
        let (mut moved_to, mut placed) = (vec![0; count], 0);
        while let Some(Reverse(node)) = ready.pop() {
            moved_to[node] = placed;
            placed += 1;
            for &later in &successors[node] {
                waiting[later] -= 1;
                ready.extend((waiting[later] == 0).then_some(Reverse(later)));
            }
        }
        if placed < count {
            (self.nodes, self.results, self.has_cycle) = (Vec::new(), Vec::new(), true);
            return;
        }
        let mut nodes: Vec<_> = moved_to.iter().zip(self.nodes.drain(..)).collect();
        nodes.sort_by_key(|(position, _)| **position);
        self.nodes = nodes.into_iter().map(|(_, node)| node).collect();
        for node in &mut self.nodes {
            node.controls.iter_mut().for_each(|earlier| *earlier = moved_to[*earlier]);
        }
        for source in self.nodes.iter_mut().flat_map(|node| &mut node.inputs).chain(&mut self.results) {
            if let Source::Output { node, .. } = source {
                *node = moved_to[*node];
            }
        }
    }
}

/// The types of the tensors that one output argument of a node's op stands for.
fn types_of(arg: &ArgDef, node: &Node) -> Vec<DataType> {
    if let Some(list) = node.list(&arg.type_list_attr) {
        return list.r#type().collect();
    }
    let count = if arg.number_attr.is_empty() { 1 } else { node.int(&arg.number_attr).clamp(0, 1 << 24) };
    vec![if arg.type_attr.is_empty() { arg.r#type() } else { node.dtype(&arg.type_attr) }; count as usize]
}
