//! Where the primary's store sends its changes.

use super::{Shared, stopped};
use nvstore_emulator::{Change, Result, Sink};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

pub struct Outlet {
    pub shared: Weak<Shared>,
    pub run: u64,
    pub skips_flushes: Arc<AtomicBool>,
    /// Until it is, the store is being recovered by the very thread that would have to send.
    pub is_open: AtomicBool,
}

impl Outlet {
    pub fn shared(&self) -> Result<Arc<Shared>> {
        self.shared.upgrade().ok_or_else(stopped)
    }

    fn record_one(&self, shared: &Shared, name: &str, change: Change) {
        let has_filled_a_point = shared.machine().record(self.run, name, change);
        if has_filled_a_point && self.is_open.load(SeqCst) {
            // The commit that follows meets the same error.
            _ = shared.wait(|machine| Ok(machine.ticket_for_room(self.run)));
        }
    }
}

impl Sink for Outlet {
    fn record(&self, name: &str, change: Change) {
        let Ok(shared) = self.shared() else { return };
        let Change::Write { offset, bytes } = change else {
            return self.record_one(&shared, name, change);
        };
        let size = shared.config.point_size();
        for (offset, bytes) in (offset..).step_by(size).zip(bytes.chunks(size)) {
            self.record_one(&shared, name, Change::Write { offset, bytes });
        }
    }

    fn exclusively(&self, resize: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let shared = self.shared.upgrade();
        let _no_file_is_being_flushed = shared.as_ref().map(|shared| shared.machine());
        resize()
    }

    fn admit(&self) -> Result<()> {
        self.shared()?.machine().admit(self.run)
    }

    fn commit(&self) -> Result<()> {
        let shared =
            self.shared().map_err(|cause| nvstore::Error::Unconfirmed(cause.to_string()))?;
        shared.wait(|machine| Ok(machine.commit(self.run)))
    }

    fn replaces_flushes(&self) -> bool {
        self.skips_flushes.load(SeqCst)
    }
}
