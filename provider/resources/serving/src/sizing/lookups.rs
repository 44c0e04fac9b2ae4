//! The look-ups of the plan's fit check: each made once, and all within one allowance of time.

use super::hub::Listing;
use crate::lock;
use serde_json::Value as Json;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::OnceCell;

const ALLOWANCE: Duration = Duration::from_secs(3);

/// Answers by key. `None` is remembered too.
pub type Answers<T> = Mutex<HashMap<String, Arc<OnceCell<Option<Arc<T>>>>>>;

#[derive(Default)]
pub struct Lookups {
    pub nodes: Answers<Vec<Json>>,
    pub models: Answers<Listing>,
    clock: Mutex<Clock>,
}

/// It runs while any look-up does.
#[derive(Default)]
struct Clock {
    spent: Duration,
    running: usize,
    since: Option<Instant>,
}

impl Lookups {
    pub async fn once<T>(
        &self,
        answers: &Answers<T>,
        key: String,
        ask: impl Future<Output = Option<T>>,
    ) -> Option<Arc<T>> {
        let cell = lock(answers).entry(key).or_default().clone();
        let timed = async {
            let left = self.note_lookup(true);
            let answer = if left.is_zero() {
                None
            } else {
                tokio::time::timeout(left, ask).await.ok().flatten()
            };
            self.note_lookup(false);
            answer.map(Arc::new)
        };
        cell.get_or_init(|| timed).await.clone()
    }

    /// Notes that a look-up starts or ends, and gives the time that is left.
    fn note_lookup(&self, starts: bool) -> Duration {
        let mut clock = lock(&self.clock);
        let elapsed = clock.since.map(|since| since.elapsed()).unwrap_or_default();
        clock.spent += elapsed;
        clock.running = if starts {
            clock.running + 1
        } else {
            clock.running - 1
        };
        clock.since = (clock.running > 0).then(Instant::now);
        ALLOWANCE.saturating_sub(clock.spent)
    }
}
