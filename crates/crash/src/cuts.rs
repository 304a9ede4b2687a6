//! The crash model by itself, for programs whose promises are not an engine's.

use crate::persistence::Persistence;
use crate::states::{Effort, states};
use nvstore_emulator::sim::{Image, Step};
use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;

/// Directories that a power cut can leave of a trace that began in an empty one, each with the
/// number of steps made before the cut. The power is cut before each fence or sync, and at the end.
/// Each cut gives the extremes and this many seeded `samples`.
pub fn power_cuts(steps: &[Step], samples: usize) -> impl Iterator<Item = (usize, Image)> {
    let mut persistence = Persistence::new(Image::new());
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    (0..=steps.len()).flat_map(move |made| {
        let next = steps.get(made);
        let orders =
            |step: &Step| step.ordering_site().is_some() && !matches!(step, Step::Flush { .. });
        let mut images = Vec::new();
        if next.is_none_or(orders) {
            let kept = states(&persistence.pending, Effort::Brief(samples), &mut random);
            images.extend(kept.iter().map(|kept| (made, persistence.image(kept))));
        }
        next.into_iter().for_each(|step| _ = persistence.apply(step));
        images
    })
}
