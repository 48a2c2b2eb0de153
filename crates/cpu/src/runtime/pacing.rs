//! Decides, by timing runs, whether a program's smallest parallel steps are worth sharing out.
//!
//! That turns on how far apart the cores are and how busy, which changes as the system moves threads about.
//! Tiles are fixed at compile time, so the choice changes no result.

use std::time::Duration;

/// The runs of a trial of the other way. The first only moves data between caches.
const TRIAL_RUNS: u32 = 3;
/// The runs before the first trial, and between trials. The further the other way lost, the longer it waits.
const FIRST_WAIT: u32 = 6;
const WAIT: std::ops::Range<f64> = 24.0..1000.0;
/// The share of all time that lost trials may waste.
const WASTE: f64 = 0.005;
/// A trial must win by this factor.
const MARGIN: f64 = 0.97;

pub struct Pacing {
    shares: bool,
    /// The runs that are left of the wait and the trial after it.
    left: u32,
    /// The shortest of the last runs of the wait, and of those of the trial.
    settled: Duration,
    tried: Duration,
}

impl Default for Pacing {
    fn default() -> Self {
        Self::waiting(true, FIRST_WAIT)
    }
}

impl Pacing {
    fn waiting(shares: bool, runs: u32) -> Self {
        Self { shares, left: runs + TRIAL_RUNS, settled: Duration::MAX, tried: Duration::MAX }
    }

    /// Whether the next run shares out its small steps.
    pub fn shares(&self) -> bool {
        self.shares != (self.left <= TRIAL_RUNS)
    }

    pub fn note_run(&mut self, time: Duration) {
        if self.left < TRIAL_RUNS {
            self.tried = self.tried.min(time);
        } else if (TRIAL_RUNS + 1..2 * TRIAL_RUNS).contains(&self.left) {
            self.settled = self.settled.min(time);
        }
        self.left -= 1;
        if self.left == 0 {
            let ratio = self.tried.div_duration_f64(self.settled);
            let wait = (f64::from(TRIAL_RUNS) * (ratio - 1.0) / WASTE).clamp(WAIT.start, WAIT.end);
            *self = Self::waiting(self.shares != (ratio < MARGIN), wait as u32);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_whichever_way_is_faster() {
        let mut pacing = Pacing::default();
        for faster in [false, true, false] {
            let good_runs = (0..3000).filter(|_| {
                let is_good = pacing.shares() == faster;
                pacing.note_run(Duration::from_micros(if is_good { 100 } else { 140 }));
                is_good
            });
            assert!(good_runs.count() > 2700);
        }
    }
}
