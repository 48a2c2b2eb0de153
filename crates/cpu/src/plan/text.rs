//! The text form of plans, for dumps.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::{Control, Job, Plan, Sharing, Stage};

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "prepare:")?;
        self.write_stages(f, &self.prepare, 1)?;
        writeln!(f, "run:")?;
        self.write_stages(f, &self.run, 1)
    }
}

impl Plan {
    fn write_stages(&self, f: &mut Formatter, stages: &[Stage], depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for stage in stages {
            let pipeline = match stage {
                Stage::Pipeline(pipeline) => pipeline,
                Stage::Control(control) => {
                    for block in control.blocks() {
                        match control {
                            Control::Loop { flag, swaps, .. } => {
                                writeln!(f, "{indent}while {flag}, swapping {swaps:?}:")?
                            }
                            _ => writeln!(f, "{indent}branch:")?,
                        }
                        self.write_stages(f, block, depth + 1)?;
                    }
                    continue;
                }
            };
            let threads = match pipeline.sharing {
                Sharing::Never => "on one thread",
                Sharing::IfFaster => "in parallel if that is faster",
                Sharing::Always => "in parallel",
            };
            let runs = match pipeline.strand {
                1 => String::new(),
                strand => format!(", in runs of {strand},"),
            };
            writeln!(
                f,
                "{indent}pipeline of {} units in {} tiles{runs} {threads}:",
                pipeline.units,
                pipeline.tiles()
            )?;
            for task in &pipeline.tasks {
                let operands = task.operands.iter().map(|operand| operand.buffer).unique();
                let places = operands.map(|buffer| format!("{buffer} {:?}", self.layout.places[buffer]));
                writeln!(
                    f,
                    "{indent}  task of {:.0} cycles for {} on {}",
                    task.cycles,
                    task.source.text().unwrap_or("a copy"),
                    places.format(", ")
                )?;
                if let Job::Nest(scheduled) = &task.job {
                    let text = format!("{:?}\n{}", scheduled.schedule, scheduled.nest);
                    text.lines().try_for_each(|line| writeln!(f, "{indent}    {line}"))?;
                }
            }
        }
        Ok(())
    }
}
