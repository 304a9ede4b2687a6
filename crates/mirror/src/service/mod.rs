//! Runs a node's [`Machine`] on a network.

mod coordination;
mod links;
mod requests;
mod sink;
mod tenant;

pub use sink::Outlet;
pub use tenant::REGION;

use crate::machine::{Machine, Ticket};
use crate::replica::Replica;
use crate::roles::Member;
use crate::{Config, MirroredRegion, Result, Status};
use nvstore::Db;
use nvstore_emulator::{Error as StoreError, Storage};
use nvstore_net::{Coordinator, Driver, Endpoint, lock};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, RwLock, Weak};
use std::time::Duration;
use tenant::Tenant;
use tokio::sync::Notify;
use tokio::task::JoinSet;

/// Ticks in a failure timeout.
const TICKS: u32 = 20;

/// What a [`Service`] runs on, real or simulated.
pub struct Surroundings {
    /// Its network.
    pub endpoint: Endpoint,
    /// Without one, only an operator changes the primary.
    pub coordinator: Option<Arc<dyn Coordinator>>,
    /// Its directory, which nothing else uses.
    pub home: Storage,
    /// That of its log, which may be the same.
    pub log_home: Storage,
}

/// A node, as tasks of the caller's runtime. Dropping it is a crash.
///
/// Most programs want a [`Node`](crate::Node). This is for simulations, in which nothing may block:
/// its writes return before they are confirmed, and [`Service::confirmed`] waits for that.
pub struct Service {
    pub(crate) shared: Arc<Shared>,
    pub(crate) tasks: JoinSet<()>,
}

pub(crate) struct Shared {
    pub config: Arc<Config>,
    machine: Mutex<Machine>,
    /// Told after each change to the machine.
    changed: Notify,
    /// Locked before the machine.
    tenant: RwLock<Option<Tenant>>,
    endpoint: Endpoint,
    coordinator: Option<Arc<dyn Coordinator>>,
    /// `None` where nothing may block.
    driver: Option<Weak<Driver>>,
    is_stopped: AtomicBool,
}

impl Service {
    /// Recovers the node with this name, and starts it.
    pub async fn start(config: &Config, name: &str, surroundings: Surroundings) -> Result<Self> {
        Self::start_on(None, config, name, surroundings).await
    }

    pub(crate) async fn start_on(
        driver: Option<Weak<Driver>>,
        config: &Config,
        name: &str,
        Surroundings { endpoint, coordinator, home, log_home }: Surroundings,
    ) -> Result<Self> {
        let (node, config) = (config.node(name)?, Arc::new(config.clone()));
        let listener = endpoint.listen(&node.address).await?;
        let replica = Replica::open(&home, &log_home, config.log_size)?;
        let me = Member {
            name: node.name.clone(),
            address: node.address.clone(),
            id: replica.member_id(),
        };
        let machine = Mutex::new(Machine::new(config.clone(), me, replica, coordinator.is_some()));
        let (changed, tenant, is_stopped) = Default::default();
        let shared = Arc::new(Shared {
            config,
            machine,
            changed,
            tenant,
            endpoint,
            coordinator,
            driver,
            is_stopped,
        });

        let mut tasks = JoinSet::new();
        tasks.spawn(shared.clone().keep_time());
        let server = shared.clone();
        tasks.spawn(listener.serve(move |incoming| server.clone().serve(incoming)));
        tasks.spawn(shared.clone().follow());
        tasks.spawn(shared.clone().coordinate());
        tasks.spawn(shared.clone().hold_lease());
        for peer in shared.config.nodes.iter().filter(|peer| peer.address != node.address) {
            tasks.spawn(shared.clone().gossip(peer.clone()));
        }
        Ok(Self { shared, tasks })
    }

    /// The store, if this is the primary and has opened it.
    pub fn db(&self) -> nvstore::Result<Db> {
        self.shared.db()
    }

    /// The region, likewise.
    pub fn region(&self) -> nvstore::Result<MirroredRegion> {
        self.shared.region()
    }

    /// Waits until all that has been written here so far is confirmed.
    pub fn confirmed(&self) -> impl Future<Output = nvstore::Result<()>> + use<> {
        let (shared, mut machine) = (self.shared.clone(), self.shared.machine());
        let run = machine.run().unwrap_or_default();
        let ticket = machine.commit(run);
        async move { shared.outcome(ticket).await }
    }

    /// As [`Node::read`](crate::Node::read), without waiting.
    pub fn read<T>(&self, work: impl FnOnce(&Db) -> nvstore::Result<T>) -> nvstore::Result<T> {
        self.shared.read(work)
    }

    /// As [`Node::read_region`](crate::Node::read_region), without waiting.
    pub fn read_region(&self, offset: u64, into: &mut [u8]) -> nvstore::Result<()> {
        self.shared.read_region(offset, into)
    }

    /// As [`Node::promote`](crate::Node::promote).
    pub fn promote(&self, force: bool) -> impl Future<Output = Result<()>> + use<> {
        let shared = self.shared.clone();
        async move { shared.promote(force).await }
    }

    /// What the node says of itself.
    pub fn status(&self) -> Status {
        self.shared.machine().status()
    }

    /// As [`Node::failure`](crate::Node::failure).
    pub fn failure(&self) -> Option<String> {
        self.shared.machine().failure()
    }

    /// As [`Node::take_events`](crate::Node::take_events).
    pub fn take_events(&self) -> Vec<String> {
        self.shared.machine().take_events()
    }
}

impl Shared {
    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        lock(&self.machine)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Machine) -> T) -> T {
        let outcome = change(&mut self.machine());
        self.changed.notify_waiters();
        outcome
    }

    fn tick(&self) -> Duration {
        self.config.failure_timeout / TICKS
    }

    /// The machine's time stands still while this thread is held up, so that a node never takes its
    /// own pause for another's silence.
    async fn keep_time(self: Arc<Self>) {
        loop {
            self.house();
            tokio::time::sleep(self.tick()).await;
            self.change(|machine| machine.tick(self.tick()));
        }
    }

    async fn until<T>(&self, mut test: impl FnMut() -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            match test() {
                Some(found) => return found,
                None => changed.await,
            }
        }
    }

    async fn outcome(&self, ticket: Ticket) -> nvstore::Result<()> {
        // Here, in the runtime, waking the tasks takes no system call.
        self.changed.notify_waiters();
        self.until(|| self.machine().outcome(ticket)).await
    }

    /// Blocks until `issue`'s ticket has its outcome, unless nothing may block.
    pub fn wait(
        &self,
        issue: impl FnOnce(&mut Machine) -> nvstore::Result<Ticket>,
    ) -> nvstore::Result<()> {
        let (ticket, known) = {
            let mut machine = self.machine();
            let ticket = issue(&mut machine)?;
            (ticket, machine.outcome(ticket))
        };
        match (known, self.driver.as_ref().and_then(Weak::upgrade)) {
            (None, Some(driver)) => driver.block_on_answer(self.outcome(ticket)),
            (None, None) if self.driver.is_some() => {
                Err(StoreError::Unconfirmed(stopped().to_string()))
            }
            (known, driver) => {
                self.changed.notify_waiters();
                driver.iter().for_each(|driver| driver.rouse());
                known.unwrap_or(Ok(()))
            }
        }
    }

    /// Blocks until `is_over` says so or `limit` has passed, unless nothing may block.
    pub fn block_until(&self, limit: Duration, mut is_over: impl FnMut(&Machine) -> bool) {
        let Some(driver) = self.driver.as_ref().and_then(Weak::upgrade) else { return };
        let deadline = self.machine().now() + limit;
        let mut test = || {
            let machine = self.machine();
            (is_over(&machine) || machine.now() >= deadline || self.is_stopped.load(SeqCst))
                .then_some(())
        };
        if test().is_none() {
            driver.block_on(self.until(test));
        }
    }
}

fn stopped() -> StoreError {
    StoreError::Unavailable("the node has stopped".into())
}
