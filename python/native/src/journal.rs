//! The runtime's notes on calls, for `explain`.

use std::collections::HashMap;

use pyo3::prelude::*;

use crate::{api, raise};

/// Becomes a dictionary with the fields of `xlarun._explain.Call`.
#[derive(IntoPyObject)]
pub struct Call {
    function: String,
    signature: Vec<String>,
    outcome: &'static str,
    refusals: Vec<String>,
    change: Option<String>,
    compile_seconds: f64,
    calls: u64,
    run_seconds: f64,
    kernel_seconds: HashMap<String, f64>,
}

#[pyfunction]
pub fn listen(py: Python) -> PyResult<u64> {
    api()?.listen().map_err(|status| raise(py, status))
}

#[pyfunction]
pub fn collect(py: Python, listener: u64) -> PyResult<Vec<Call>> {
    let records = api()?.collect(listener).map_err(|status| raise(py, status))?;
    let calls = records.into_iter().map(|record| Call {
        function: record.function,
        signature: record.signature,
        outcome: record.outcome,
        refusals: record.refusals,
        change: record.change,
        compile_seconds: record.compile_time.as_secs_f64(),
        calls: record.calls,
        run_seconds: record.run_time.as_secs_f64(),
        kernel_seconds: record
            .kernel_times
            .into_iter()
            .map(|(name, time)| (name, time.as_secs_f64()))
            .collect(),
    });
    Ok(calls.collect())
}
