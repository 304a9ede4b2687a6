//! Moves blocks, so that space which was freed all over the heap can be cut from its end.
//!
//! Only a block's owner knows what points to it. So the pool chooses the blocks and the owner moves
//! them, in an ordinary transaction. Each byte freed pays for a few bytes of this work.

use super::Pool;
use crate::Ptr;
use crate::heap::Vacate;
use nvstore_emulator::{Error, Result};

/// Bytes of heap that may be vacated for each byte freed.
const PACE: u64 = 16;

#[derive(Default)]
pub struct Shrinking {
    /// Bytes to be freed before the next step.
    debt: u64,
    pub steps: u64,
}

impl Pool {
    /// Does the moving that is due in a persistent pool in which everything has been synced.
    ///
    /// `relocate` gets blocks in address order. For each one that it can, it replaces the pointer
    /// that has the same offset with that of a [`duplicate`](Pool::duplicate), and frees the
    /// original. Its changes may be discarded. Lack of space is not an error.
    #[inline]
    pub fn shrink<O: AsMut<Self>>(
        owner: &mut O,
        mut relocate: impl FnMut(&mut O, &[Ptr]) -> Result<()>,
    ) -> Result<()> {
        let pool = owner.as_mut();
        if pool.heap.released == 0 {
            return Ok(());
        }
        let freed = std::mem::take(&mut pool.heap.released);
        let earned = freed.saturating_sub(pool.shrinking.debt);
        pool.shrinking.debt -= freed - earned;
        if earned == 0 || !pool.heap.is_wasteful() {
            return Ok(());
        }
        let outcome = Self::spend(owner, earned, &mut relocate);
        owner.as_mut().heap.released = 0;
        outcome
    }

    #[cold]
    fn spend<O: AsMut<Self>>(owner: &mut O, earned: u64, relocate: &mut Relocate<O>) -> Result<()> {
        let mut spent = 0;
        while spent < earned && owner.as_mut().heap.is_wasteful() {
            let [first, second] = owner.as_mut().heap.remedies()?;
            let helped =
                Self::vacate(owner, first, relocate)? || Self::vacate(owner, second, relocate)?;
            let heap = &mut owner.as_mut().heap;
            spent += std::mem::take(&mut heap.released).max(heap.format.geometry.chunk_size as u64)
                / PACE;
            if !helped {
                // What is left cannot be had until the heap has changed.
                spent = earned + heap.tolerated_waste() / 4;
            }
        }
        owner.as_mut().shrinking.debt = spent.saturating_sub(earned);
        Ok(())
    }

    /// Takes one step in a commit of its own, and says whether that did any good.
    fn vacate<O: AsMut<Self>>(
        owner: &mut O,
        what: Vacate,
        relocate: &mut Relocate<O>,
    ) -> Result<bool> {
        let before = owner.as_mut().heap.measure(what);
        let Self { heap, frees, .. } = owner.as_mut();
        let chosen = heap.choose(what, frees);
        let moved = chosen.and_then(|blocks| relocate(owner, &blocks));
        let pool = owner.as_mut();
        pool.heap.ceiling = None;
        match moved.inspect_err(|_| pool.rollback()).and_then(|()| pool.sync()) {
            Ok(()) => {
                let helped = pool.heap.measure(what) < before;
                pool.shrinking.steps += u64::from(helped);
                Ok(helped)
            }
            Err(Error::Full) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

type Relocate<'a, O> = dyn FnMut(&mut O, &[Ptr]) -> Result<()> + 'a;
