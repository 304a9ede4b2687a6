//! Waits for something that is due very soon, without sleeping.
//!
//! Waking an idle processor can take longer than a round trip on loopback. But a thread that polls
//! has to yield, or the one that it awaits may not run, and beside a busy thread a yield loses a
//! whole time slice. So a thread whose yields stall gives up polling for a while.

use std::cell::Cell;
use std::time::{Duration, Instant};

const POLLING: Duration = Duration::from_micros(100);

/// Longer than any answer that is worth polling for, and shorter than a time slice.
const STALL: Duration = Duration::from_micros(500);

/// The rests that each stall earns.
const EARNED_BY_STALL: u32 = 32;

/// Fewer are forgiven: several stalls in a row may be only another thread's short job, such as
/// growing a pool.
const FEWEST_RESTS: u32 = 512;
const MOST_RESTS: u32 = 1024;

#[derive(Clone, Copy, Default)]
struct Caution {
    /// Waits that will not be polled.
    rests: u32,
    /// The rests that stalls have earned. It fades, so that only stalls that come often add up.
    earned: u32,
}

impl Caution {
    fn allows_polling(&mut self) -> bool {
        let allows = self.rests == 0;
        match allows {
            true => self.earned -= self.earned.div_ceil(128),
            false => self.rests -= 1,
        }
        allows
    }

    fn note_stall(&mut self) {
        self.earned = (self.earned + EARNED_BY_STALL).min(MOST_RESTS);
        self.rests = if self.earned < FEWEST_RESTS { 0 } else { self.earned };
    }

    fn of_this_thread<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        thread_local!(static CAUTION: Cell<Caution> = Cell::default());
        let mut caution = CAUTION.get();
        let outcome = work(&mut caution);
        CAUTION.set(caution);
        outcome
    }
}

/// The moments at which to look, for 100 µs from the first, each after a yield. `None` on a busy processor.
pub fn brief_polls() -> Option<impl Iterator<Item = ()>> {
    let mut first = None;
    let poll = move || {
        let start = first.get_or_insert_with(Instant::now);
        let before = Some(start.elapsed()).filter(|&before| before < POLLING)?;
        std::thread::yield_now();
        if start.elapsed() > before + STALL {
            Caution::of_this_thread(Caution::note_stall);
        }
        Some(())
    };
    Caution::of_this_thread(Caution::allows_polling).then(|| std::iter::from_fn(poll))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 100,000 waits are polled, if one in `period` of those stalls.
    fn polled(period: usize) -> usize {
        let mut caution = Caution::default();
        (0..100_000).fold(0, |polled, _| {
            let is_polled = caution.allows_polling();
            if is_polled && polled % period == 0 {
                caution.note_stall();
            }
            polled + usize::from(is_polled)
        })
    }

    #[test]
    fn frequent_stalls_end_polling_and_rare_ones_do_not() {
        assert!(polled(1) < 150 && polled(5) < 1000);
        assert!(polled(50) == 100_000);
    }
}
