//! Finds the collectives that must run at once.
//!
//! A function that holds several replicas has a collective op, or a branch or loop with one, for each. Each
//! waits for the others. Run one after another, as other ordered nodes are, they would wait for ever.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Library, Node};

/// An order of a function's nodes in which those of one meeting are adjacent.
pub(crate) struct Schedule {
    pub order: Vec<usize>,
    /// Whether each node is in a meeting, and if so, which.
    pub meetings: Vec<Option<usize>>,
}

/// Keeps the order of the other nodes that are `ordered`. `None` if the replicas' collectives cannot be
/// matched up, and the function must not be split.
pub(crate) fn schedule(library: &Library, ordered: &[bool]) -> Option<Schedule> {
    let (nodes, communicating) = (&library.entry().nodes, communicating_functions(library));
    let meets = |node: &Node| is_collective(node) || calls_any(node, &communicating);
    let devices: FxHashSet<_> =
        nodes.iter().filter(|node| meets(node)).map(|node| &node.def.device).collect();
    let mut schedule = Schedule { order: (0..nodes.len()).collect(), meetings: vec![None; nodes.len()] };
    if devices.len() < 2 {
        return Some(schedule);
    }

    // The nodes of the n-th meeting are in stage 2n + 1, and the others in the even stages around them.
    let (mut stages, mut last_ordered, mut attendance) = (Vec::<usize>::new(), 0, FxHashMap::default());
    for (position, node) in nodes.iter().enumerate() {
        let ready = node.predecessors().map(|earlier| stages[earlier].next_multiple_of(2)).max().unwrap_or(0);
        let stage = if ordered[position] { ready.max(last_ordered) } else { ready };
        if meets(node) {
            schedule.meetings[position] = Some(stage);
            *attendance.entry((stage, &node.def.device)).or_insert(0) += 1;
        } else if ordered[position] {
            last_ordered = stage;
        }
        stages.push(stage + usize::from(meets(node)));
    }
    schedule.order.sort_by_key(|&position| stages[position]);
    let is_even = attendance.iter().all(|(&(stage, _), count)| {
        devices.iter().all(|&device| attendance.get(&(stage, device)) == Some(count))
    });
    is_even.then_some(schedule)
}

fn is_collective(node: &Node) -> bool {
    node.op().starts_with("Collective")
}

fn calls_any(node: &Node, functions: &FxHashSet<&str>) -> bool {
    !functions.is_empty() && node.functions().chain([node.op()]).any(|name| functions.contains(name))
}

/// The functions that hold a collective, or call one that does.
fn communicating_functions(library: &Library) -> FxHashSet<&str> {
    let mut found = FxHashSet::default();
    loop {
        let known = found.len();
        for function in library.functions() {
            if function.nodes.iter().any(|node| is_collective(node) || calls_any(node, &found)) {
                found.insert(function.name());
            }
        }
        if found.len() == known {
            return found;
        }
    }
}
