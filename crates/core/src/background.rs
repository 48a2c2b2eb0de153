//! A bounded queue of compiles, and a thread that lives only while it has work.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

const MAX_WAITING: usize = 8;
const STACK_BYTES: usize = 16 << 20;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Background {
    state: Mutex<State>,
    idle: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Job>,
    is_working: bool,
    is_closed: bool,
}

impl Background {
    /// Queues the job that `make` returns, if there is room. Says whether there was.
    pub(crate) fn offer(self: &Arc<Self>, make: impl FnOnce() -> Job) -> bool {
        let mut state = self.state.lock();
        if state.is_closed || state.waiting.len() >= MAX_WAITING {
            return false;
        }
        if !state.is_working {
            let (queue, thread) = (self.clone(), std::thread::Builder::new().name("xlarun-compile".into()));
            state.is_working = thread.stack_size(STACK_BYTES).spawn(move || queue.work()).is_ok();
        }
        let is_working = state.is_working;
        state.waiting.extend(is_working.then(make));
        is_working
    }

    fn work(&self) {
        let mut state = self.state.lock();
        while let Some(job) = state.waiting.pop_front() {
            parking_lot::MutexGuard::unlocked(&mut state, job);
        }
        state.is_working = false;
        self.idle.notify_all();
    }

    /// Drops the waiting jobs, takes no more, and waits for the one that has begun.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let _dropped = std::mem::take(&mut state.waiting);
        self.idle.wait_while(&mut state, |state| state.is_working);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn the_queue_is_bounded_and_closing_drops_what_waits() {
        let (background, (events, seen), (release, gate)) =
            (Arc::new(Background::default()), channel(), channel());
        let first = events.clone();
        assert!(
            background.offer(|| Box::new(move || first
                .send("first")
                .map(|()| gate.recv())
                .unwrap()
                .unwrap()))
        );
        assert_eq!(seen.recv(), Ok("first"));
        let offer = |events: std::sync::mpsc::Sender<_>| {
            background.offer(|| Box::new(move || events.send("later").unwrap()))
        };
        assert_eq!((0..100).filter(|_| offer(events.clone())).count(), MAX_WAITING);
        drop(events);
        std::thread::scope(|scope| {
            scope.spawn(|| background.close());
            while !background.state.lock().is_closed {
                std::thread::yield_now();
            }
            release.send(()).unwrap();
        });
        assert_eq!(seen.iter().count(), 0);
    }
}
