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
    /// The extremes and this many samples.
    Brief(usize),
}

/// For each state, whether each of `pending` is kept.
pub fn states(pending: &[Atom], effort: Effort, random: &mut impl Rng) -> Vec<Vec<bool>> {
    let groups = groups(pending);
    let mut states = vec![vec![false; pending.len()], vec![true; pending.len()]];
    let samples = match effort {
        Effort::Brief(samples) => samples,
        Effort::Thorough(samples) => {
            if let Some(all) = every_state(pending, &groups) {
                return all;
            }
            for (group, alone) in groups.iter().flat_map(|group| [(group, true), (group, false)]) {
                let mut state = vec![!alone; pending.len()];
                group.iter().for_each(|&atom| state[atom] = alone);
                states.push(state);
            }
            samples
        }
    };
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
