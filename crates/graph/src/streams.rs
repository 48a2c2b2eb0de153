//! Names each random op by the calls that lead to it, so that it has one stream however its function is split.

use xlarun_proto::tensorflow::attr_value::Value;
use xlarun_proto::tensorflow::{AttrValue, FunctionDefLibrary, NodeDef};
use xlarun_proto::{Message, Status};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{NESTED_MODE, Node, Partition};

/// On the `XlaCompile` of a part: the step from the function that was split to the part's, if it calls that.
pub(crate) const STEP: &str = "_xlarun_step";
/// On the same node, as it runs: whose streams it draws from, and the scope of its function among them.
const OWNER: &str = "_xlarun_streams";
const SCOPE: &str = "_xlarun_scope";

impl Node {
    /// Names this node within its function, and which of its functions `callee` is.
    pub fn step(&self, callee: Option<&str>) -> u64 {
        let which = self.functions().position(|name| Some(name) == callee);
        xxh3_64_with_seed(self.def.name.as_bytes(), which.unwrap_or(0) as u64)
    }
}

/// The scope that is one step further in. That of the outermost function is zero.
pub fn descend(scope: u64, step: u64) -> u64 {
    xxh3_64_with_seed(&step.to_le_bytes(), scope)
}

fn number(node: &NodeDef, name: &str) -> Option<u64> {
    if let Value::I(value) = node.attr.get(name)?.value.as_ref()? { Some(*value as u64) } else { None }
}

/// The owner and the scope that [`Partition::drawing_from`] gave a node.
pub fn streams_of(node: &NodeDef) -> Option<(u64, u64)> {
    number(node, OWNER).zip(number(node, SCOPE))
}

impl Partition {
    /// Its `functions`, with every part marked to draw from the streams that `owner` has for `scope`.
    pub fn drawing_from(&self, owner: u64, scope: u64) -> Result<Vec<u8>, Status> {
        let mut library = FunctionDefLibrary::decode(&self.functions[..])?;
        let nested = AttrValue { value: Some(Value::S(NESTED_MODE.into())) };
        let nodes = library.function.iter_mut().flat_map(|function| &mut function.node_def);
        for node in nodes.filter(|node| node.op == "XlaCompile" && node.attr.get("mode") == Some(&nested)) {
            let scope = number(node, STEP).map_or(scope, |step| descend(scope, step));
            for (name, value) in [(OWNER, owner), (SCOPE, scope)] {
                node.attr.insert(name.into(), AttrValue { value: Some(Value::I(value as i64)) });
            }
        }
        Ok(library.encode_to_vec())
    }
}
