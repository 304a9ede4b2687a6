//! Chooses which pending changes a power cut keeps.

use crate::persistence::Atom;
use rand::{Rng, RngExt};
use std::collections::BTreeMap;

/// With no more states than this, all are tried.
const FEW: usize = 64;

/// How hard to look at one crash point.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// All states when few. Otherwise the extremes, each line or sector kept alone and lost
    /// alone, and this many samples.
    Thorough(usize),
    /// The extremes, each change of a name kept alone and lost alone, and this many samples.
    Brief(usize),
}

/// For each state, whether each of `pending` is kept.
pub fn states(pending: &[Atom], effort: Effort, random: &mut impl Rng) -> Vec<Vec<bool>> {
    let groups = groups(pending);
    let (Effort::Thorough(samples) | Effort::Brief(samples)) = effort;
    let is_thorough = effort == Effort::Thorough(samples);
    if is_thorough && let Some(all) = every_state(pending, &groups) {
        return all;
    }
    let mut states = vec![vec![false; pending.len()], vec![true; pending.len()]];
    let singled_out = groups.iter().filter(|group| is_thorough || pending[group[0]].is_name());
    for (group, alone) in singled_out.flat_map(|group| [(group, true), (group, false)]) {
        let mut state = vec![!alone; pending.len()];
        group.iter().for_each(|&atom| state[atom] = alone);
        states.push(state);
    }
    states.extend((0..samples).map(|_| sample(pending, &groups, random)));
    states
}

/// The positions of the atoms of each line or sector. A length or name is a group alone.
fn groups(pending: &[Atom]) -> Vec<Vec<usize>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (position, atom) in pending.iter().enumerate() {
        groups.entry(atom.unit().ok_or(position)).or_default().push(position);
    }
    groups.into_values().collect()
}

fn every_state(pending: &[Atom], groups: &[Vec<usize>]) -> Option<Vec<Vec<bool>>> {
    let mut states = vec![vec![false; pending.len()]];
    for group in groups {
        let mut previous_ordered = None;
        for &atom in group {
            let needs =
                if pending[atom].is_ordered() { previous_ordered.replace(atom) } else { None };
            let allowed = states.iter().filter(|state| needs.is_none_or(|earlier| state[earlier]));
            let mut more: Vec<_> = allowed.cloned().collect();
            more.iter_mut().for_each(|state| state[atom] = true);
            states.append(&mut more);
            if states.len() > FEW {
                return None;
            }
        }
    }
    Some(states)
}

/// Records validate only when nearly all of them survives, so samples lean that way.
fn sample(pending: &[Atom], groups: &[Vec<usize>], random: &mut impl Rng) -> Vec<bool> {
    let few = (2.0 / groups.len().max(1) as f64).min(0.5);
    let harmed = [few, few, 0.5, 0.9][random.random_range(0..4)];
    let mut state = vec![true; pending.len()];
    for group in groups {
        if !random.random_bool(harmed) {
            continue;
        }
        let is_torn = random.random_bool(0.5);
        let prefix = if is_torn { random.random_range(0..group.len()) } else { 0 };
        for (index, &atom) in group.iter().enumerate() {
            state[atom] = match pending[atom].is_ordered() {
                true => index < prefix,
                false => is_torn && random.random_bool(0.7),
            };
        }
    }
    state
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::persistence::Persistence;
    use nvstore_emulator::sim::{FileId, Image, Step, Via};
    use rand::SeedableRng;
    use std::collections::BTreeSet;
    use std::panic::Location;

    const FILE: FileId = FileId(0);

    fn write(offset: usize, len: usize, via: Via) -> Step {
        Step::Write { file: FILE, offset, bytes: vec![1; len], via, site: Location::caller() }
    }

    fn flush(offset: usize) -> Step {
        Step::Flush { file: FILE, offset, len: 1, site: Location::caller() }
    }

    /// The distinct directories that a power cut can leave after `steps` on a file of zeros.
    fn outcomes(steps: &[Step]) -> usize {
        let mut persistence = Persistence::new(Image::from([("file".into(), vec![0; 2048])]));
        steps.iter().for_each(|step| _ = persistence.apply(step));
        let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(0);
        let states = states(&persistence.pending, Effort::Thorough(0), &mut random);
        states.iter().map(|kept| persistence.image(kept)).collect::<BTreeSet<_>>().len()
    }

    #[test]
    fn lines_keep_prefixes_of_words_independently() {
        let fence = Step::Fence { site: Location::caller() };
        assert_eq!(outcomes(&[write(0, 24, Via::Cache)]), 4);
        assert_eq!(outcomes(&[write(48, 32, Via::Cache)]), 3 * 3);
        assert_eq!(outcomes(&[write(48, 32, Via::Cache), fence.clone()]), 3 * 3);
        assert_eq!(outcomes(&[write(48, 32, Via::Cache), flush(0)]), 3 * 3);
        assert_eq!(outcomes(&[write(48, 32, Via::Cache), flush(0), fence.clone()]), 3);
        assert_eq!(outcomes(&[flush(0), write(0, 8, Via::Cache), fence.clone()]), 2);
        assert_eq!(outcomes(&[write(0, 24, Via::NonTemporal)]), 8);
        assert_eq!(outcomes(&[write(0, 24, Via::NonTemporal), fence]), 1);
    }

    #[test]
    fn files_tear_at_sectors_and_a_failed_sync_leaves_lasting_doubt() {
        let sync = Step::Sync { file: FILE, site: Location::caller() };
        let (torn, failed) = (write(500, 600, Via::PageCache), Step::SyncFailed { file: FILE });
        assert_eq!(outcomes(std::slice::from_ref(&torn)), 8);
        assert_eq!(outcomes(&[torn.clone(), sync.clone()]), 1);
        assert_eq!(outcomes(&[torn.clone(), failed.clone(), sync.clone()]), 8);
        assert_eq!(outcomes(&[torn.clone(), failed, torn, sync.clone()]), 1);
        // Not longer; longer with zeros; longer with the bytes.
        assert_eq!(outcomes(&[write(2048, 10, Via::PageCache)]), 3);
        assert_eq!(outcomes(&[Step::Rename { from: "file".into(), to: "new".into() }, sync]), 2);
    }
}
