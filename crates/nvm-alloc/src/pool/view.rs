//! A pool's stored blocks, for threads that read beside its writer with no lock.

use super::Pool;
use crate::heap::Heap;
use crate::log::Failure;
use nvstore_emulator::Result;
use std::ops::Deref;

/// A pool over a view of another's region. It can only be read.
pub struct PoolView(Pool);

impl Pool {
    /// A view of the blocks that have been synced. The pool is not cut below its present length
    /// while the view lives.
    ///
    /// The writer goes on changing the same memory. So read only blocks that are neither edited
    /// nor freed meanwhile, and follow no pointer from a block that was read unverified.
    pub fn view(&mut self) -> Result<PoolView> {
        if let Some((log, _)) = self.durable.as_mut().filter(|_| !self.is_poisoned) {
            // After a failed sync the kernel may drop dirty pages, and only the writer keeps copies.
            let stopped = log.stop_chaining(&mut self.heap.blocks.region);
            stopped.map_err(|error| self.recover_from(Failure::Applying(error)))?;
        }
        let Heap { blocks, format, .. } = &mut self.heap;
        let mut viewed = Heap::new(blocks.region.view()?, *format, 0);
        if self.is_poisoned {
            // The last commit may be durable in the log, and whole only in the write set.
            viewed.blocks.staged = blocks.staged.clone();
        }
        Ok(PoolView(Self::over(viewed, None)))
    }
}

impl Deref for PoolView {
    type Target = Pool;

    #[inline]
    fn deref(&self) -> &Pool {
        &self.0
    }
}
