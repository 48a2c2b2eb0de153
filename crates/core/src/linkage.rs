//! How a function's arguments and outputs meet an executable's parameters and results.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use xlarun_hlo::TensorType;
use xlarun_lower::{Lowered, Output, Parameter, Report, Stream};

use crate::Interface;

/// All that a run needs to know of a lowering. The fields that [`Lowered`] also has mean the same.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Linkage {
    pub parameters: Vec<(Parameter, TensorType)>,
    pub results: Vec<TensorType>,
    pub outputs: Vec<Output>,
    pub updates: Vec<(usize, usize)>,
    pub streams: Vec<Stream>,
    pub reports: Vec<Report>,
    pub status: Option<usize>,
    pub by_value: Vec<usize>,
    /// For each result, the variable argument whose buffer it overwrites.
    pub in_place: Vec<Option<usize>>,
    /// For each argument, whether it is a variable that is written.
    pub is_written: Vec<bool>,
    /// The arguments that the executable takes to stay the same.
    pub frozen: Vec<usize>,
}

impl Linkage {
    /// `may_freeze` has an entry for each argument, and holds only for those that are not written.
    pub(crate) fn new(lowered: &Lowered, may_freeze: &[bool], may_alias: bool) -> (Self, Interface) {
        let computation = &lowered.computation;
        let (types, results) =
            (computation.types(computation.parameters()), computation.types(computation.results()));
        let arguments = lowered.parameters.iter().map(|parameter| match *parameter {
            Parameter::Argument(index) => Some(index),
            Parameter::Stream(_) => None,
        });
        let parameter_of: FxHashMap<_, _> = arguments.clone().zip(0..).collect();
        let (mut in_place, mut is_written) = (vec![None; results.len()], vec![false; may_freeze.len()]);
        let mut aliases = Vec::new();
        for &(argument, result) in &lowered.updates {
            is_written[argument] = true;
            if let Some(&parameter) = parameter_of.get(&Some(argument)).filter(|_| may_alias)
                && types[parameter] == results[result]
            {
                aliases.push((parameter, result));
                in_place[result] = Some(argument);
            }
        }
        let frozen = arguments.map(|index| index.filter(|&index| may_freeze[index] && !is_written[index]));
        let interface = Interface { frozen: frozen.clone().map(|index| index.is_some()).collect(), aliases };
        let linkage = Self {
            frozen: frozen.flatten().collect(),
            parameters: lowered.parameters.iter().copied().zip(types).collect(),
            results,
            outputs: lowered.outputs.clone(),
            updates: lowered.updates.clone(),
            streams: lowered.streams.clone(),
            reports: lowered.reports.clone(),
            status: lowered.status,
            by_value: lowered.by_value.clone(),
            in_place,
            is_written,
        };
        (linkage, interface)
    }
}
