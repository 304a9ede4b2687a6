//! What is open on a node's files: the primary's store or region, or a follower's view for reading.
//!
//! The machine changes the files only while nothing is. So a view is a store that has been
//! recovered into private memory, and each sync point that is applied ends it, caches and all.

use super::sink::Outlet;
use super::{Shared, stopped};
use crate::config::ensure_mirrorable;
use crate::machine::Machine;
use crate::{Content, MirroredRegion};
use nvstore::{Db, Error, Result};
use nvstore_emulator::Access;
use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, PoisonError, RwLockReadGuard, RwLockWriteGuard};
use std::time::Instant;

/// The one file of a cluster that holds a plain region.
pub const REGION: &str = "region";

thread_local! {
    static IS_READING: Cell<bool> = const { Cell::new(false) };
}

pub enum Tenant {
    Store(Db, u64),
    Region(MirroredRegion, u64),
    View(Db),
}

impl Tenant {
    fn is_outdated(&self, machine: &Machine) -> bool {
        match self {
            Self::Store(_, run) | Self::Region(_, run) => machine.run() != Some(*run),
            Self::View(_) => machine.needs_files(),
        }
    }
}

/// Marks this thread as inside a read, which a second one would wait for.
struct Reading;

impl Drop for Reading {
    fn drop(&mut self) {
        IS_READING.set(false);
    }
}

impl Shared {
    /// Ends a tenant that is outdated, and opens the primary's. It waits for nobody.
    pub(super) fn house(self: &Arc<Self>) {
        let Ok(mut tenant) = self.tenant.try_write() else { return };
        if matches!(&*tenant, Some(Tenant::Store(db, _)) if db.needs_reopening()) {
            // A store that `stop` has sealed looks the same as one that has failed.
            self.change(Machine::stop_leading_unless_closing);
        }
        self.evict_if_outdated(&mut tenant);
        if tenant.is_some() || !self.machine().is_due_to_lead() || self.is_stopped.load(SeqCst) {
            return;
        }
        let opened = self.open_for_writing();
        self.change(|machine| {
            machine.note_outcome("opening", &opened);
            if opened.is_err() {
                machine.stop_leading();
                machine.is_lent = false;
            }
        });
        *tenant = opened.ok();
    }

    /// `false` means that it is outdated, and cannot be ended yet.
    fn evict_if_outdated(&self, tenant: &mut Option<Tenant>) -> bool {
        let cause = {
            let machine = self.machine();
            match tenant {
                Some(Tenant::View(_)) if machine.needs_files() => {
                    "a view of a mirror ends with its `read`".into()
                }
                Some(tenant) if tenant.is_outdated(&machine) => {
                    format!("this handle has ended: {}", machine.describe())
                }
                _ => return true,
            }
        };
        self.evict(tenant, &Error::Unavailable(cause));
        tenant.is_none()
    }

    fn evict(&self, tenant: &mut Option<Tenant>, cause: &Error) {
        let has_left = |tenant: &mut Tenant| match tenant {
            Tenant::Store(db, _) | Tenant::View(db) => db.try_revoke(cause),
            Tenant::Region(region, _) => region.try_revoke(cause),
        };
        if tenant.take_if(has_left).is_some() {
            self.change(|machine| machine.is_lent = false);
        }
    }

    fn open_for_writing(self: &Arc<Self>) -> crate::Result<Tenant> {
        let (outlet, data) = {
            let mut machine = self.machine();
            let (run, skips_flushes) = (machine.begin_leading()?, machine.skips_flushes.clone());
            let outlet =
                Outlet { shared: Arc::downgrade(self), run, skips_flushes, is_open: false.into() };
            (Arc::new(outlet), machine.replica.data().clone())
        };
        let followed = data.reopened(Access::ReadWrite).with_sink(outlet.clone());
        let tenant = match &self.config.content {
            Content::Store(options) => {
                let db = options.clone().open_in(followed)?;
                ensure_mirrorable(db.stats()?.engine)?;
                Tenant::Store(db, outlet.run)
            }
            &Content::Region(len) => Tenant::Region(
                MirroredRegion::open(&data, &followed, len, outlet.clone())?,
                outlet.run,
            ),
        };
        outlet.is_open.store(true, SeqCst);
        self.machine().cut();
        Ok(tenant)
    }

    fn tenant(&self) -> RwLockReadGuard<'_, Option<Tenant>> {
        self.tenant.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits while this node is about to be the primary, and then picks from its tenant.
    fn as_primary<T>(&self, pick: impl FnOnce(&Tenant) -> Option<T>) -> Result<T> {
        if IS_READING.get() {
            return Err(Error::Reentered);
        }
        self.block_until(self.config.patience, |machine| {
            machine.roles().is_some() && !machine.is_due_to_lead()
        });
        let tenant = self.tenant();
        let machine = self.machine();
        match tenant
            .as_ref()
            .filter(|tenant| machine.run().is_some() && !tenant.is_outdated(&machine))
        {
            Some(tenant) => pick(tenant).ok_or_else(other_content),
            None => {
                Err(Error::Unavailable(format!("no writes are taken here: {}", machine.describe())))
            }
        }
    }

    pub fn db(&self) -> Result<Db> {
        self.as_primary(
            |tenant| if let Tenant::Store(db, _) = tenant { Some(db.clone()) } else { None },
        )
    }

    pub fn region(&self) -> Result<MirroredRegion> {
        self.as_primary(|tenant| {
            if let Tenant::Region(region, _) = tenant { Some(region.clone()) } else { None }
        })
    }

    pub fn read<T, E: From<Error>>(&self, work: impl FnOnce(&Db) -> Result<T, E>) -> Result<T, E> {
        if IS_READING.get() {
            return Err(Error::Reentered.into());
        }
        let tenant = self.for_reading()?;
        match &*tenant {
            Some(Tenant::View(db)) => {
                let _reading = (IS_READING.set(true), Reading);
                work(db)
            }
            Some(Tenant::Store(db, _)) => {
                let db = db.clone();
                drop(tenant);
                work(&db)
            }
            _ => Err(other_content().into()),
        }
    }

    /// A tenant that shows every point which this node had acknowledged before the call.
    fn for_reading(&self) -> Result<RwLockReadGuard<'_, Option<Tenant>>> {
        let mut start = None;
        loop {
            let tenant = self.tenant();
            if tenant.as_ref().is_some_and(|tenant| !tenant.is_outdated(&self.machine())) {
                return Ok(tenant);
            }
            drop(tenant);
            let mut tenant = self.tenant.write().unwrap_or_else(PoisonError::into_inner);
            if !self.evict_if_outdated(&mut tenant) {
                return Err(Error::Unavailable(
                    "an earlier snapshot or call still has the files".into(),
                ));
            } else if tenant.is_some() || self.open_view(&mut tenant)? {
                return Ok(RwLockWriteGuard::downgrade(tenant));
            }
            drop(tenant);
            self.wait_until_readable(*start.get_or_insert_with(Instant::now))?;
        }
    }

    fn wait_until_readable(&self, since: Instant) -> Result<()> {
        let is_readable = |machine: &Machine| machine.is_readable() || machine.run().is_some();
        let left = self.config.patience.saturating_sub(since.elapsed());
        self.block_until(left, is_readable);
        let machine = self.machine();
        match is_readable(&machine) && !left.is_zero() {
            _ if self.is_stopped.load(SeqCst) => Err(stopped()),
            true => Ok(()),
            false => Err(Error::Unavailable(format!(
                "nothing can be read here now: {}",
                machine.describe()
            ))),
        }
    }

    fn open_view(&self, tenant: &mut Option<Tenant>) -> Result<bool> {
        let Content::Store(options) = &self.config.content else { return Err(other_content()) };
        let data = {
            let mut machine = self.machine();
            if !machine.is_readable() || self.is_stopped.load(SeqCst) {
                return Ok(false);
            }
            machine.catch_up()?;
            machine.is_lent = true;
            machine.replica.data().reopened(Access::ReadOnly)
        };
        let db = options
            .clone()
            .open_in(data)
            .inspect_err(|_| self.change(|machine| machine.is_lent = false))?;
        *tenant = Some(Tenant::View(db));
        Ok(true)
    }

    pub fn read_region(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        let Content::Region(len) = self.config.content else { return Err(other_content()) };
        crate::region::ensure_inside(offset, into.len() as u64, len)?;
        let start = Instant::now();
        loop {
            self.wait_until_readable(start)?;
            let mut machine = self.machine();
            if machine.is_readable() || machine.run().is_some() {
                machine.catch_up()?;
                return machine.replica.data().open_file(REGION)?.read(offset, into);
            }
        }
    }

    /// Closes what is open, lets the followers have the last of it, and refuses all calls.
    /// `Ok(false)` means that a snapshot still has the files.
    pub fn stop(&self) -> Result<bool> {
        self.change(Machine::begin_closing);
        let store =
            if let Some(Tenant::Store(db, _)) = &*self.tenant() { Some(db.clone()) } else { None };
        // A store that cannot be sealed recovers as after a crash.
        let is_sealed = store.is_none_or(|db| db.seal(&stopped()).is_ok());
        self.change(Machine::cut);
        let is_sent = |machine: &Machine| machine.acked_by_all() >= machine.head().number;
        self.block_until(self.config.failure_timeout, is_sent);
        self.is_stopped.store(true, SeqCst);

        let (mut tenant, start) =
            (self.tenant.write().unwrap_or_else(PoisonError::into_inner), Instant::now());
        while tenant.is_some() && start.elapsed() < self.config.failure_timeout {
            self.evict(&mut tenant, &stopped());
            std::thread::yield_now();
        }
        self.change(|machine| {
            if !is_sealed || tenant.is_some() {
                machine.stop_leading();
            }
            machine.finish_closing().map(|()| tenant.is_none())
        })
    }
}

fn other_content() -> Error {
    Error::Invalid("a cluster holds a store or a region, and this one holds the other".into())
}
