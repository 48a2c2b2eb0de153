//! A hash of a library's content that is the same in every process.
//!
//! TensorFlow numbers the names of functions, and of some arguments, by all that the process traced before.
//! So here a function is known by the order in which it is reached, and an argument by its position.

use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use xlarun_graph::Library;
use xlarun_proto::Message;
use xlarun_proto::tensorflow::AttrValue;
use xlarun_proto::tensorflow::attr_value::Value;
use xxhash_rust::xxh3::Xxh3;

/// Attributes that lowering never reads, and that hold such names or bytes in no fixed order.
const IGNORED: [&str; 5] = [
    "_gradient_op_type",
    "_user_specified_name",
    "backward_function_name",
    "config_proto",
    "forward_function_name",
];

pub(crate) struct Fingerprint {
    pub hash: u128,
    /// The functions' names, in the order that they are reached.
    pub names: Vec<String>,
    pub numbers: FxHashMap<String, usize>,
}

struct Walk<'a> {
    library: &'a Library,
    hasher: Xxh3,
    names: Vec<String>,
    numbers: FxHashMap<String, usize>,
    buffer: Vec<u8>,
}

impl Fingerprint {
    pub fn of(library: &Library) -> Self {
        let (names, numbers, buffer) = Default::default();
        let mut walk = Walk { library, hasher: Xxh3::new(), names, numbers, buffer };
        walk.rename(library.entry().name());
        let mut done = 0;
        while let Some(function) = walk.names.get(done).and_then(|name| library.get(name)) {
            done += 1;
            for arguments in [&function.signature.input_arg, &function.signature.output_arg] {
                arguments.iter().map(|argument| argument.r#type).collect::<Vec<_>>().hash(&mut walk.hasher);
            }
            (&function.results, function.has_cycle, function.nodes.len()).hash(&mut walk.hasher);
            walk.attributes(&function.def.attr);
            for (index, own) in &function.def.arg_attr {
                index.hash(&mut walk.hasher);
                walk.attributes(&own.attr);
            }
            for node in &function.nodes {
                let op = walk.rename(node.op());
                (op, &node.def.name, &node.inputs, &node.controls, node.is_stateful).hash(&mut walk.hasher);
                walk.attributes(&node.def.attr);
            }
        }
        Self { hash: walk.hasher.digest128(), names: walk.names, numbers: walk.numbers }
    }
}

impl Walk<'_> {
    /// A function's number, or any other name as it is.
    fn rename(&mut self, name: &str) -> String {
        if self.library.get(name).is_none() {
            return name.into();
        }
        let number = self.numbers.entry(name.into()).or_insert_with(|| {
            self.names.push(name.into());
            self.names.len() - 1
        });
        format!("#{number}")
    }

    fn attributes(&mut self, attributes: &BTreeMap<String, AttrValue>) {
        let kept = attributes.iter().filter(|(name, _)| !IGNORED.contains(&name.as_str()));
        kept.clone().count().hash(&mut self.hasher);
        for (name, attribute) in kept {
            let mut attribute = attribute.clone();
            let functions = match &mut attribute.value {
                Some(Value::Func(function)) => std::slice::from_mut(function),
                Some(Value::List(list)) => &mut list.func,
                _ => &mut [],
            };
            functions.iter_mut().for_each(|function| function.name = self.rename(&function.name));
            self.buffer.clear();
            attribute.encode(&mut self.buffer).expect("a vector has room");
            (name, &self.buffer).hash(&mut self.hasher);
        }
    }
}
