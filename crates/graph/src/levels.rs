//! Numbers nodes by the boundaries between compiled and uncompiled work that come before them.

use serde::{Deserialize, Serialize};
use xlarun_proto::tensorflow::DataType;

use crate::meetings::Schedule;
use crate::{Function, Node, Source};

/// What lowering found out about a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Placement {
    /// Nothing needs it.
    Dead,
    Compiled,
    /// It can be compiled once the values of its inputs are known.
    AfterCut,
    Executor,
}

pub(crate) fn is_compiled(level: usize) -> bool {
    level.is_multiple_of(2)
}

/// Each node's level. Even levels are compiled and odd ones are not, and no node's is below that of a
/// predecessor or of an earlier node that is `ordered`. Constants, which are copied wherever they are
/// used, and dead nodes have none. The nodes of a meeting share a level.
pub(crate) fn assign(
    function: &Function,
    placements: &[Placement],
    ordered: &[bool],
    schedule: &Schedule,
) -> Vec<Option<usize>> {
    let (groups, mut stays) = inseparable(function, placements);
    loop {
        let (mut levels, mut last_ordered) = (vec![None; placements.len()], 0);
        let mut highest = 0;
        for (position, node) in schedule.order.iter().map(|&position| (position, &function.nodes[position])) {
            if placements[position] == Placement::Dead || node.op() == "Const" {
                continue;
            }
            let cut = usize::from(placements[position] == Placement::AfterCut);
            let earliest =
                node.predecessors().filter_map(|earlier| levels[earlier]).max().map_or(0, |l: usize| l + cut);
            let earliest = if ordered[position] { earliest.max(last_ordered) } else { earliest };
            let earliest = if schedule.meetings[position].is_some() { highest } else { earliest };
            let level = earliest + usize::from(is_compiled(earliest) == stays[groups[position]]);
            (levels[position], highest) = (Some(level), highest.max(level));
            if ordered[position] {
                last_ordered = level;
            }
        }
        let (mut settled, mut group_levels) = (true, vec![None; levels.len()]);
        for (&group, level) in groups.iter().zip(&levels) {
            if level.is_some_and(|level| *group_levels[group].get_or_insert(level) != level) && !stays[group]
            {
                (stays[group], settled) = (true, false);
            }
        }
        if settled {
            return levels;
        }
    }
}

/// Strings, lists and keys cannot pass between compiled parts, so the nodes that one connects are
/// compiled together or not at all. Returns each node's group, and which groups cannot be compiled.
fn inseparable(function: &Function, placements: &[Placement]) -> (Vec<usize>, Vec<bool>) {
    let producer = |source: Source| source.node().map(|node| function.nodes[node].op());
    let binds = |source: &Source| match producer(*source) {
        Some("Const") => false,
        Some("XlaCompile") => true,
        _ => matches!(function.dtype(*source), DataType::DtString | DataType::DtVariant),
    };
    let mut parents: Vec<_> = (0..placements.len()).collect();
    let mut pinned: Vec<_> = placements.iter().map(|&placement| placement == Placement::Executor).collect();
    let live = |(position, _): &(usize, &Node)| placements[*position] != Placement::Dead;
    for (position, node) in function.nodes.iter().enumerate().filter(live) {
        for source in node.inputs.iter().filter(|source| binds(source)) {
            match source.node() {
                Some(earlier) => {
                    let group = root(&mut parents, earlier);
                    let own = root(&mut parents, position);
                    parents[own] = group;
                }
                None => pinned[position] = true,
            }
        }
    }
    for node in function.results.iter().filter(|source| binds(source)).filter_map(|source| source.node()) {
        pinned[node] = true;
    }
    let groups: Vec<_> = (0..placements.len()).map(|node| root(&mut parents, node)).collect();
    let mut stays = vec![false; groups.len()];
    groups.iter().zip(pinned).for_each(|(&group, pinned)| stays[group] |= pinned);
    (groups, stays)
}

fn root(parents: &mut [usize], mut node: usize) -> usize {
    while parents[node] != node {
        parents[node] = parents[parents[node]];
        node = parents[node];
    }
    node
}
