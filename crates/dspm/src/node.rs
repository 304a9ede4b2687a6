//! A node inside an ordinary program.

use crate::message::{Call, Reply, Request};
use crate::protocol::Shared;
use crate::view::{Epoch, NodeId};
use crate::{Config, Dataset, Result, Service, Shape, Status, Surroundings};
use futures_util::FutureExt;
use nvstore::Db;
use nvstore_net::{Driver, Pool, brief_polls, settings};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

/// One running node of a cluster. It serves its pages from a thread of its own until it is dropped.
pub struct Node {
    service: Service,
    driver: Arc<Driver>,
    index: usize,
}

impl Node {
    /// Starts the node with this name, making its directory if that is missing. It returns once the
    /// node listens. The cluster forms when every node has started once.
    pub fn start(config: &Config, name: &str) -> Result<Self> {
        config.validate()?;
        let index = config.index_of(name)?;
        let (own, timeout) = (&config.nodes[index], config.failure_timeout);
        let endpoint = settings::endpoint(&config.nodes, Some(own), config.greeting(), timeout)?;
        let coordinator = settings::etcd(
            &endpoint,
            &config.etcd,
            format!("/nvstore/dspm/{}/", config.cluster),
            timeout,
        )?;
        let (db, entropy) = (Db::open(&own.dir)?, RandomState::new().hash_one(name));
        let driver = Arc::new(Driver::start("nvstore-dspm")?.attentive());
        let service = driver.block_on(async {
            let surroundings = Surroundings { endpoint, coordinator, db, entropy };
            let mut service = Service::start(config, name, surroundings).await?;
            service.tasks.spawn(poll_through_bursts(service.shared.clone()));
            Ok::<_, crate::Error>(service)
        })?;
        Ok(Self { service, driver, index })
    }

    /// Its place in the list of nodes, from zero.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Its cluster's settings.
    pub fn config(&self) -> &Config {
        &self.service.shared.config
    }

    /// Makes a dataset, unless there is one of this name and shape. Every node may call it. The
    /// cluster pauses as for a recovery, so transactions that are open elsewhere conflict.
    pub fn create(&self, name: &str, shape: Shape) -> Result<()> {
        self.driver.block_on(self.service.create(name, shape))
    }

    /// Removes a dataset from every node, for good.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.driver.block_on(self.service.remove(name))
    }

    /// Gives up those of these datasets that keep the cluster from starting, because as many nodes as
    /// their degree have lost their memory. It waits for the cluster, and removes no sound dataset.
    pub fn abandon(&self, names: &[&str]) -> Result<()> {
        self.driver.block_on(self.service.abandon(names))
    }

    /// Maps a dataset, which a process can do once at a time.
    pub fn open(&self, name: &str) -> Result<Dataset> {
        Dataset::map(self.driver.block_on(self.service.open(name))?, self.driver.clone())
    }

    /// Waits until every node in the list has called this with the same name and this step or a later
    /// one. It goes on waiting through failures and restarts, for `limit` in all.
    pub fn barrier(&self, name: &str, step: u64, limit: Duration) -> Result<()> {
        self.driver.block_on(self.service.barrier(name, step, limit))
    }

    /// What the node says of itself.
    pub fn status(&self) -> Status {
        self.service.status()
    }

    /// Asks each node of a cluster for its status, from any process.
    pub fn statuses(config: &Config) -> Result<Vec<Result<Status>>> {
        let pool = Pool::new(settings::endpoint(
            &config.nodes,
            None,
            config.greeting(),
            config.failure_timeout,
        )?);
        let call = Call { epoch: Epoch(0), from: NodeId(0), request: Request::Status };
        let ask = async |node: &crate::NodeConfig| match pool
            .call(&node.address, &call, config.failure_timeout)
            .await
        {
            Ok(Reply::Status(status)) => Ok(*status),
            Ok(_) => Err(crate::Error::Unavailable("the answer is to another question".into())),
            Err(failure) => Err(failure.cause.into()),
        };
        Ok(Driver::start("nvstore-client")?
            .block_on(futures_util::future::join_all(config.nodes.iter().map(ask))))
    }
}

/// Keeps the runtime from sleeping between the fetches of another node's faults.
async fn poll_through_bursts(shared: Arc<Shared>) {
    loop {
        shared.fetched.notified().await;
        let mut polls = brief_polls();
        while polls.as_mut().and_then(Iterator::next).is_some() {
            tokio::task::yield_now().await;
            if shared.fetched.notified().now_or_never().is_some() {
                polls = brief_polls();
            }
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.driver.block_on(async {
            self.service.tasks.shutdown().await;
            // Its connections are tasks too, and end on their next turn.
            tokio::time::sleep(Duration::from_millis(1)).await;
        });
        self.service.shared.stop();
    }
}
