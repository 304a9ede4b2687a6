//! A node inside an ordinary program.

use crate::config::ensure_mirrorable;
use crate::replica::Replica;
use crate::{
    Config, Content, Error, MirroredRegion, NodeConfig, Result, Service, Status, Surroundings,
};
use nvstore::{Db, Directory, Options};
use nvstore_emulator::{Access, Storage};
use nvstore_net::{Driver, settings};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// One running node of a cluster. It has a thread of its own, and stops when it is dropped.
pub struct Node {
    service: Service,
    driver: Arc<Driver>,
    /// `None` once it has stopped.
    home: Option<Home>,
}

/// A node's directories, locked.
struct Home {
    data: Directory,
    log: Option<Directory>,
}

impl Home {
    fn lock(node: &NodeConfig, creates: bool) -> Result<Self> {
        let lock = |path: &Path| Directory::lock(path, Access::ReadWrite, creates, Duration::ZERO);
        let data = lock(&node.dir)?;
        Ok(Self {
            data,
            log: node.log_dir.as_deref().filter(|&dir| dir != node.dir).map(lock).transpose()?,
        })
    }

    fn log(&self) -> &Storage {
        &self.log.as_ref().unwrap_or(&self.data).storage
    }

    fn recover(&self, config: &Config) -> Result<Replica> {
        Ok(Replica::open(&self.data.storage, self.log(), config.log_size)?)
    }
}

impl Node {
    /// Starts the node with this name, making its directory if that is missing. It returns once the
    /// node listens: the cluster may take a moment longer to form.
    pub fn start(config: &Config, name: &str) -> Result<Self> {
        config.validate()?;
        let node = config.node(name)?;
        let endpoint = config.endpoint(Some(node))?;
        let prefix = format!("/nvstore/mirror/{}/", config.cluster);
        let coordinator = settings::etcd(&endpoint, &config.etcd, prefix, config.failure_timeout)?;
        let home = Home::lock(node, true)?;
        let surroundings = Surroundings {
            endpoint,
            coordinator,
            home: home.data.storage.clone(),
            log_home: home.log().clone(),
        };
        let driver = Arc::new(Driver::start("nvstore-mirror")?);
        let service = driver.block_on(Service::start_on(
            Some(Arc::downgrade(&driver)),
            config,
            name,
            surroundings,
        ))?;
        Ok(Self { service, driver, home: Some(home) })
    }

    /// The store, if this is the primary. It waits while the cluster is being founded.
    ///
    /// A write returns when the mode's promise holds. [`nvstore::Error::Unavailable`] means that
    /// nothing changed, and [`nvstore::Error::Unconfirmed`] that the commit may or may not survive.
    /// The handle ends when the node is deposed or reopens its data: then ask again.
    pub fn db(&self) -> nvstore::Result<Db> {
        self.service.db()
    }

    /// The same for a cluster that holds a plain region.
    pub fn region(&self) -> nvstore::Result<MirroredRegion> {
        self.service.region()
    }

    /// Lends this node's copy of the store. On a mirror or backup it can only be read, does not
    /// change meanwhile, and has every commit that the node had acknowledged before the call.
    ///
    /// Sync points wait in the log while `work` runs, and the primary waits once that is full.
    pub fn read<T, E: From<nvstore::Error>>(
        &self,
        work: impl FnOnce(&Db) -> Result<T, E>,
    ) -> Result<T, E> {
        self.service.shared.read(work)
    }

    /// Copies bytes out of this node's copy of the region, as one sync point left them.
    pub fn read_region(&self, offset: u64, into: &mut [u8]) -> nvstore::Result<()> {
        self.service.read_region(offset, into)
    }

    /// Makes this node the primary, or has a primary go on without a mirror that it cannot reach.
    /// Unless `force`, it is refused where that could lose a confirmed commit.
    pub fn promote(&self, force: bool) -> Result<()> {
        self.driver.block_on(self.service.promote(force))
    }

    /// What the node says of itself.
    pub fn status(&self) -> Status {
        self.service.status()
    }

    /// Why the node has to be restarted, if it has: a sync of its own files failed. It has left its
    /// part to the others.
    pub fn failure(&self) -> Option<String> {
        self.service.failure()
    }

    /// Changes of role and new failures since the last call, for a log. The last 64 are kept.
    pub fn take_events(&self) -> Vec<String> {
        self.service.take_events()
    }

    /// Stops the node, and reports any error in that, which a plain drop cannot.
    pub fn stop(mut self) -> Result<()> {
        self.shut_down()
    }

    fn shut_down(&mut self) -> Result<()> {
        let Some(home) = self.home.take() else { return Ok(()) };
        let are_files_free = self.service.shared.stop();
        self.driver.block_on(self.service.tasks.shutdown());
        self.driver.stop();
        if !are_files_free? {
            // The files are still mapped, so no other node may ever have them in this process's life.
            std::mem::forget(home);
            return Err(Error::invalid(
                "the node stopped while a snapshot or backup was in use, and stays locked",
            ));
        }
        Ok(())
    }

    /// Gives the first node of a cluster that has not been founded a copy of an existing store.
    pub fn seed(config: &Config, name: &str, store: &Path) -> Result<()> {
        let node = config.node(name)?;
        if node.address != config.nodes[0].address || matches!(config.content, Content::Region(_)) {
            return Err(Error::invalid(
                "only the first node of a cluster that holds a store can be seeded",
            ));
        }
        let source = Options::new().read_only(true).open(store)?;
        ensure_mirrorable(source.stats()?.engine)?;
        let home = Home::lock(node, true)?;
        let replica = home.recover(config)?;
        if replica.roles.is_some() {
            return Err(Error::invalid(format_args!("{} is in a cluster already", node.name)));
        }
        Ok(source.backup_on(replica.data())?)
    }

    /// Copies the store of a node that is not running into an ordinary store at `path`.
    pub fn extract(config: &Config, name: &str, path: &Path) -> Result<()> {
        let home = Home::lock(config.node(name)?, false)?;
        let replica = home.recover(config)?;
        if !replica.is_whole() {
            return Err(Error::invalid(format_args!(
                "{name} has no copy that is known to be whole"
            )));
        }
        Ok(Options::new().open_in(replica.data().reopened(Access::ReadOnly))?.backup(path)?)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // A node that fails to stop recovers as after a crash.
        _ = self.shut_down();
    }
}
