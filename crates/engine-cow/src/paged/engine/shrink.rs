//! Gives the end of the file back, when much of the file is free.
//!
//! A pass sets a ceiling under which everything fits, and allocates only below it. It walks the
//! leaves in key order, in transactions of its own that are paid for by the pages which others
//! free, and rewrites whatever lies above. Then a master record forgets the end, and it is cut off.

use super::{Cow, Transaction};
use crate::paged::free::Purpose;
use crate::paged::page::TxnId;
use nvstore_engine_core::{Engine, Error, Result};

/// Pages visited for each page freed.
const PACE: u64 = 16;

pub struct Shrinking {
    /// Free pages that are never worth a pass, and the pages that one step visits.
    slack: u64,
    /// A key and piece of the next leaf to visit, unless all have been.
    next_key: Option<(Vec<u8>, u8)>,
    /// Pages that may be visited.
    credit: u64,
    /// Pages to be freed before another pass starts.
    resting: u64,
    pub passes: u64,
}

impl Shrinking {
    pub fn new(slack: u64) -> Self {
        Self { slack: slack.max(1), next_key: None, credit: 0, resting: 0, passes: 0 }
    }
}

impl Cow {
    /// Does the work that the pages freed lately have earned. Everything has been synced.
    #[inline]
    pub(super) fn shrink(&mut self) -> Result<()> {
        let (free, pass) = (&mut self.pager.free, &mut self.shrinking);
        let released = std::mem::take(&mut free.released);
        pass.resting = pass.resting.saturating_sub(released);
        if free.ceiling().is_none() {
            let file = &self.pager.file;
            if pass.resting > 0 || !free.is_wasteful(file, pass.slack) {
                return Ok(());
            }
            free.start_shrinking(file, pass.slack)?;
            (pass.credit, pass.resting) = (0, free.pages_in_use(file) / 16);
            pass.next_key = free.has_pages_to_move().then(Default::default);
        }
        self.advance_pass(released * PACE)
    }

    /// Goes on with the pass, if there is one. Lack of space ends it, and is not an error.
    #[cold]
    pub(super) fn advance_pass(&mut self, earned: u64) -> Result<()> {
        self.shrinking.credit = self.shrinking.credit.saturating_add(earned);
        let outcome = self.spend_credit();
        self.pager.free.released = 0;
        let Err(error) = outcome else { return Ok(()) };
        self.undo();
        self.writer.root = self.committed;
        self.pager.free.stop_shrinking();
        if matches!(error, Error::Full) { Ok(()) } else { Err(error) }
    }

    fn spend_credit(&mut self) -> Result<()> {
        while let Some(ceiling) = self.pager.free.ceiling() {
            let Shrinking { slack, credit, .. } = self.shrinking;
            if self.shrinking.next_key.is_none() {
                return self.cut();
            } else if credit < slack {
                break;
            }
            let mut visited = 0;
            while visited < credit.min(8 * slack)
                && let Some((key, piece)) = self.shrinking.next_key.take()
            {
                visited += self.lower_leaf(&key, piece, ceiling)?;
            }
            self.shrinking.credit = credit.saturating_sub(visited);
            // The last step always syncs, to free the list pages that were read at the start.
            if self.transaction == Transaction::Open || self.shrinking.next_key.is_none() {
                self.commit_even_nothing()?;
                self.make_durable(None)?;
            }
        }
        Ok(())
    }

    /// Rewrites what lies above the ceiling of the leaf for `key`, of the path to it and of its
    /// records, and notes the next leaf. Returns how many pages it saw.
    fn lower_leaf(&mut self, key: &[u8], piece: u8, ceiling: u32) -> Result<u64> {
        self.seek(key, piece)?;
        let (file, mut visited) = (&self.pager.file, 1);
        let (mut high_keys, mut next_key, mut buffer) = (Vec::new(), None, Vec::new());
        for (step, level) in self.writer.path.iter().rev().zip(0..) {
            self.pager.read(step.node, level, |node| {
                if level > 0 && next_key.is_none() && step.index + 1 < node.len() {
                    let next = node.key(step.index + 1);
                    next_key = Some((next.load(file, &mut buffer)?.to_vec(), next.piece.index));
                }
                for cell in (0..node.len()).filter(|_| level == 0).map(|index| node.cell(index)) {
                    let mut is_high = false;
                    for overflow in cell.overflows() {
                        overflow.walk(file, TxnId::NONE, &mut |at, _| {
                            is_high |= at.page.number() >= ceiling;
                            visited += 1;
                            Ok(())
                        })?;
                    }
                    if is_high {
                        high_keys.push(cell.key.load(file, &mut buffer)?.to_vec());
                    }
                }
                Ok(())
            })?;
        }
        self.shrinking.next_key = next_key.filter(|next| (&next.0[..], next.1) > (key, piece));
        if self.writer.path.iter().any(|step| step.node.page.number() >= ceiling) {
            self.change(Purpose::Store, |tree, pager| tree.shadow_path(pager).map(drop))?;
        }
        for key in high_keys {
            self.get(&key, &mut buffer)?;
            self.put(&key, &buffer)?;
        }
        Ok(visited)
    }

    fn cut(&mut self) -> Result<()> {
        let pages = self.pager.free.finish_shrinking(&self.pager.file);
        self.commit_even_nothing()?;
        self.make_durable(Some(pages))?;
        self.shrinking.passes += 1;
        // The record that does without the end is durable, so the cut may survive or not.
        self.pager.file.resize(self.durable.state.file_pages.get())
    }

    /// A change to the free list alone needs a transaction's number too, for its list pages.
    fn commit_even_nothing(&mut self) -> Result<()> {
        self.transaction = Transaction::Open;
        self.commit()
    }
}
