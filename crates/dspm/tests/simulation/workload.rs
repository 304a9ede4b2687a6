//! Commits that write their own number on a few pages, and reads of a few.

use crate::history::{History, Lasts};
use nvstore_dspm::{Commit, Edit, Grant, Handle, Mode, Result};
use std::cell::RefCell;
use std::collections::BTreeSet;

/// A commit writes here and at a place that depends on its number, so that a lost edit shows.
const LAST: usize = 0;

fn place(commit: u64) -> usize {
    8 + commit as usize % 31 * 8
}

fn word(page: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(*page[at..].first_chunk().unwrap())
}

fn last(page: &[u8]) -> u64 {
    let last = word(page, LAST);
    assert_eq!(word(page, place(last)), last);
    last
}

pub async fn write(data: &Handle, pages: BTreeSet<u32>, history: &RefCell<History>) -> Result<()> {
    let mut grant = Grant::default();
    for &number in pages.iter().filter(|_| data.shape().mode == Mode::SingleWriter) {
        data.acquire(&mut grant, [number]).await?;
    }
    let mut found = Vec::new();
    for number in pages {
        found.push((number, data.read(number).await?));
    }
    let commit = history
        .borrow_mut()
        .begin(found.iter().map(|(number, (_, page))| (*number, last(page))).collect());
    let edit = |(number, (version, old)): (u32, (_, Vec<u8>))| {
        let mut new = old.clone();
        [LAST, place(commit)]
            .into_iter()
            .for_each(|at| new[at..at + 8].copy_from_slice(&commit.to_le_bytes()));
        Edit::between(number, version, &old, &new).unwrap()
    };
    data.commit(
        Commit { edits: found.into_iter().map(edit).collect(), ..Commit::default() },
        grant,
    )
    .await?;
    history.borrow_mut().acknowledged.insert(commit);
    Ok(())
}

pub async fn read(data: &Handle, pages: BTreeSet<u32>) -> Result<Lasts> {
    let (mut lasts, mut commit) = (Lasts::new(), Commit::default());
    for number in pages {
        let (version, page) = data.read(number).await?;
        lasts.insert(number, last(&page));
        commit.reads.insert(number, version);
    }
    data.commit(commit, Grant::default()).await.map(|()| lasts)
}
