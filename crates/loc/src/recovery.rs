//! Brings the homes to the end of the last transaction that can be proved whole.
//!
//! Windows are read from the log and a persistent last level, and each is judged in the paper's
//! three steps. Nothing is given up until the homes are durable, so recovery can crash too.

use crate::Rule;
use crate::format::{Entry, GROUP_DATA, Kind, Line, Metadata, Pair, Place, TxId};
use crate::image::{Change, Image};
use crate::journal::Order;
use crate::nvm::Nvm;
use crate::versions::Slot;

/// What survives of one window, in the order in which it was written.
struct Found {
    first: TxId,
    entries: Vec<Entry>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    blocks: u32,
    count: u32,
    has_record: bool,
}

impl Tally {
    fn is_whole(&self) -> bool {
        self.has_record || (self.count > 0 && self.blocks == self.count)
    }
}

/// Returns where the log starts afresh.
pub fn recover(nvm: &mut Nvm) -> Place {
    let settled = nvm.image.cache.lines.iter().flatten().filter(|held| held.is_settled);
    let mut blocks = Vec::from_iter(settled.map(|held| held.entry));
    for Found { first, mut entries } in windows(&nvm.image) {
        let committed = committed(first, &entries);
        entries
            .retain(|Entry { tag, .. }| tag.kind == Kind::DATA && tag.id.since(first) < committed);
        // Stable, since a block that overflowed may have been logged again.
        entries.sort_by_key(|entry| entry.tag.id.since(first));
        blocks.extend(entries);
    }
    for Entry { tag, block } in &blocks {
        nvm.write(Line(tag.home.get()), block, Order::Loose);
    }

    // A whole lap on, no group of an unfinished window can pass for a new one.
    let head = nvm.image.head();
    let start = Place::new(head.group() + nvm.image.ring.groups, head.window());
    if nvm.image.hardware.protocol.has_persistent_cache() {
        // Orders the homes before the cache lets go of their blocks.
        nvm.fence(Rule::HomesBeforeHead);
        nvm.change(Change::Restart(start), Order::InTurn);
        for index in 0..nvm.image.cache.lines.len() {
            nvm.change(Change::Release(Slot::at(index)), Order::Joined);
        }
    } else {
        nvm.truncate(start);
    }
    start
}

fn windows(image: &Image) -> Vec<Found> {
    let (head, ring, mut windows) = (image.head(), image.ring, Vec::<Found>::new());
    let mut add = |first: TxId, entry: Entry| match windows.last_mut() {
        Some(last) if last.first == first => last.entries.push(entry),
        _ => windows.push(Found { first, entries: vec![entry] }),
    };
    // Groups persist in any order, so a missing one does not end the search.
    for group in head.group()..head.group() + ring.groups {
        let block = |index| &image.memory[ring.line(group, index).index()];
        let Metadata { place, tags } = Metadata::of(block(GROUP_DATA));
        for (index, tag) in tags.into_iter().enumerate() {
            if place.group() == group && tag.kind != Kind::UNUSED {
                add(place.window(), Entry { tag, block: *block(index) });
            }
        }
    }
    let held = image.cache.lines.iter().flatten().filter(|held| !held.is_settled);
    for entry in held.map(|held| &held.entry).chain(&image.cache.notes) {
        add(head.window(), *entry);
    }
    windows
}

/// How many of a window's transactions, from the first, are committed.
fn committed(first: TxId, entries: &[Entry]) -> usize {
    // Step one: count each transaction's blocks.
    let (mut tallies, mut pairs) = ([Tally::default(); 1 << u8::BITS], Vec::<Pair>::new());
    for entry @ Entry { tag, .. } in entries {
        let tally = &mut tallies[tag.id.since(first)];
        tally.count = tally.count.max(tag.count.get().into());
        match tag.kind {
            Kind::DATA => tally.blocks += 1,
            Kind::COMMIT => tally.has_record = true,
            Kind::PAIRS => pairs.extend(entry.pairs()),
            _ => {}
        }
    }

    // Step two: from the last pair to the first, credit the blocks that a whole one replaced.
    let positions = |pair: &Pair| (pair.earlier.since(first), pair.later.since(first));
    for pair in pairs.iter().rev() {
        let (earlier, later) = positions(pair);
        if tallies[later].is_whole() {
            tallies[earlier].blocks += u32::from(pair.blocks.get());
        }
    }

    // Step three: stop at the first that is not whole. The paper ends here, but a transaction
    // before that one may owe blocks to one after it, and must then be given up too.
    let whole = tallies.iter().take_while(|tally| tally.is_whole()).count();
    pairs.iter().rev().map(positions).fold(
        whole,
        |end, (earlier, later)| {
            if later >= end { end.min(earlier) } else { end }
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Tag;

    /// The window goes round the end of the ids.
    const FIRST: TxId = TxId(255);

    fn data(position: usize, count: u16) -> Entry {
        Entry { tag: Tag::data(FIRST.plus(position), count, Line(0)), block: [0; 64] }
    }

    fn pair(earlier: usize, later: usize) -> Pair {
        Pair { earlier: FIRST.plus(earlier), later: FIRST.plus(later), blocks: 1.into() }
    }

    #[test]
    fn a_transaction_needs_its_count_and_that_many_blocks() {
        assert_eq!(committed(FIRST, &[data(0, 0), data(0, 2), data(1, 1)]), 2);
        assert_eq!(committed(FIRST, &[data(0, 2), data(1, 1)]), 0);
        assert_eq!(committed(FIRST, &[data(0, 0), data(1, 1)]), 0);
    }

    #[test]
    fn pairs_pass_along_a_chain() {
        let count = |position| Entry::bare(Kind::COUNT, FIRST.plus(position), 1);
        let entries = [count(0), count(1), Entry::of_pairs(&[pair(0, 1), pair(1, 2)]), data(2, 1)];
        assert_eq!(committed(FIRST, &entries), 3);
        assert_eq!(committed(FIRST, &entries[..3]), 0);
    }

    /// By the paper's three steps alone, the first would be replayed with one block of its two.
    #[test]
    fn a_transaction_falls_with_the_one_that_replaced_its_block() {
        let entries = [data(0, 2), data(2, 1), Entry::of_pairs(&[pair(0, 2)]), data(1, 1)];
        assert_eq!(committed(FIRST, &entries), 3);
        assert_eq!(committed(FIRST, &entries[..3]), 0);
    }
}
