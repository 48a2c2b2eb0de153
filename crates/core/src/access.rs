//! Which of a function's arguments an executable writes, overwrites in place or takes to stay the same.

use rustc_hash::FxHashMap;
use xlarun_lower::{Linkage, Parameter};

use crate::Interface;

pub(crate) struct Access {
    /// For each result, the variable argument whose buffer it overwrites.
    pub in_place: Vec<Option<usize>>,
    /// For each argument, whether it is a variable that is written.
    pub is_written: Vec<bool>,
    /// The arguments that the executable takes to stay the same.
    pub frozen: Vec<usize>,
}

impl Access {
    /// `may_freeze` has an entry for each argument, and holds only for those that are not written.
    pub fn new(linkage: &Linkage, may_freeze: &[bool], may_alias: bool) -> (Self, Interface) {
        let arguments = linkage.parameters.iter().map(|(parameter, _)| match *parameter {
            Parameter::Argument(index) => Some(index),
            Parameter::Stream(_) => None,
        });
        let parameter_of: FxHashMap<_, usize> = arguments.clone().zip(0..).collect();
        let (mut in_place, mut is_written) =
            (vec![None; linkage.results.len()], vec![false; may_freeze.len()]);
        let mut aliases = Vec::new();
        for &(argument, result) in &linkage.updates {
            is_written[argument] = true;
            if let Some(&parameter) = parameter_of.get(&Some(argument)).filter(|_| may_alias)
                && linkage.parameters[parameter].1 == linkage.results[result]
            {
                aliases.push((parameter, result));
                in_place[result] = Some(argument);
            }
        }
        let frozen = arguments.map(|index| index.filter(|&index| may_freeze[index] && !is_written[index]));
        let interface = Interface { frozen: frozen.clone().map(|index| index.is_some()).collect(), aliases };
        (Self { frozen: frozen.flatten().collect(), in_place, is_written }, interface)
    }
}
