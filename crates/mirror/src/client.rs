//! Uses a cluster from another process.

use crate::message::{Reply, Request};
use crate::{Config, Error, MAX_SYNC, Result, Role, Status, Write};
use nvstore::Error as StoreError;
use nvstore_net::{Address, Driver, Error as NetError, Pool};
use std::time::{Duration, Instant};

/// Between two searches for the primary.
const PAUSE: Duration = Duration::from_millis(20);

/// A blocking client. It finds the primary, and waits out a failover for the cluster's `patience`.
///
/// ```
/// use nvstore_mirror::{Client, Config, Node};
///
/// # let dir = tempfile::tempdir()?;
/// let config = Config::local(dir.path(), 2)?;
/// let _nodes = (Node::start(&config, "a")?, Node::start(&config, "b")?);
/// let mut client = Client::new(&config)?;
/// client.put("pear", "green")?;
/// assert_eq!(client.get(Some("b"), "pear")?.unwrap(), b"green");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Client {
    config: Config,
    pool: Pool,
    primary: Option<Address>,
    driver: Driver,
}

impl Client {
    /// It connects when it is first used.
    pub fn new(config: &Config) -> Result<Self> {
        config.validate()?;
        let (pool, driver) = (Pool::new(config.endpoint(None)?), Driver::start("nvstore-client")?);
        Ok(Self { config: config.clone(), pool, primary: None, driver })
    }

    /// What a node says of itself.
    pub fn status(&mut self, node: &str) -> Result<Status> {
        let address = self.config.node(node)?.address.clone();
        self.ask_status(&address, &Request::Status, self.config.failure_timeout)
    }

    /// As [`Node::promote`](crate::Node::promote).
    pub fn promote(&mut self, node: &str, force: bool) -> Result<Status> {
        let address = self.config.node(node)?.address.clone();
        self.ask_status(&address, &Request::Promote { force }, self.config.patience)
    }

    /// A key's value in the default table, on the primary unless a node is named.
    pub fn get(&mut self, node: Option<&str>, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        ensure_sendable(key.as_ref().len())?;
        match self.route(node, &Request::Get { key: key.as_ref().into() })? {
            Reply::Value(value) => Ok(value),
            other => Err(other.into_error()),
        }
    }

    /// The records from a key on, as they were at one moment: `limit`, or as many as fit in 4 MiB.
    pub fn scan(
        &mut self,
        node: Option<&str>,
        from: impl AsRef<[u8]>,
        limit: u32,
    ) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        ensure_sendable(from.as_ref().len())?;
        match self.route(node, &Request::Scan { from: from.as_ref().into(), limit })? {
            Reply::Records(records) => Ok(records),
            other => Err(other.into_error()),
        }
    }

    /// Sets a key's value.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.write(vec![Write::Put { key: key.as_ref().into(), value: value.as_ref().into() }])
            .map(drop)
    }

    /// Commits up to 4 MiB of writes as one transaction, and returns how many deletes found their
    /// key. One that may have been committed is never sent again: it gives `Unconfirmed`.
    pub fn write(&mut self, writes: Vec<Write>) -> Result<u32> {
        let size = |write: &Write| match write {
            Write::Put { key, value } => key.len() + value.len() + 8,
            Write::Delete { key } => key.len() + 8,
        };
        ensure_sendable(writes.iter().map(size).sum())?;
        match self.route(None, &Request::Write(writes))? {
            Reply::Written(found) => Ok(found),
            other => Err(other.into_error()),
        }
    }

    fn route(&mut self, node: Option<&str>, request: &Request) -> Result<Reply> {
        // The node may wait that long itself, for a start and then for a confirmation.
        let limit = 2 * self.config.patience + self.config.failure_timeout;
        if let Some(node) = node {
            let address = self.config.node(node)?.address.clone();
            return self.ask(&address, request, limit);
        }
        let start = Instant::now();
        loop {
            let failure =
                match self.find_primary().and_then(|primary| self.ask(&primary, request, limit)) {
                    Ok(reply @ Reply::Unavailable(_)) => reply.into_error(),
                    Ok(reply) => return Ok(reply),
                    Err(error) => error,
                };
            let primary = self.primary.take();
            let is_final = matches!(
                failure,
                Error::Store(StoreError::Unconfirmed(_)) | Error::Network(NetError::Refused(_))
            );
            if is_final || start.elapsed() >= self.config.patience {
                return Err(match (failure, primary) {
                    (Error::Network(cause), Some(primary)) if !is_final => {
                        StoreError::Unavailable(format!("the primary at {primary} is down ({cause}); restart it, or promote its mirror")).into()
                    }
                    (failure, _) => failure,
                });
            }
            std::thread::sleep(PAUSE);
        }
    }

    fn find_primary(&mut self) -> Result<Address> {
        if let Some(primary) = &self.primary {
            return Ok(primary.clone());
        }
        let (nodes, limit) = (self.config.nodes.clone(), self.config.failure_timeout);
        let mut answers = Vec::from_iter(
            nodes.iter().map(|node| self.ask_status(&node.address, &Request::Status, limit)),
        );
        let rank = |status: &Status| (status.epoch, status.role == Role::Primary);
        let newest = answers.iter().flatten().max_by_key(|status| rank(status)).cloned();
        match newest {
            Some(Status { primary: Some(address), .. }) => Ok(self.primary.insert(address).clone()),
            Some(status) => Err(StoreError::Unavailable(status.state).into()),
            None => Err(answers.swap_remove(0).expect_err("no node has answered")),
        }
    }

    fn ask_status(&mut self, to: &Address, request: &Request, limit: Duration) -> Result<Status> {
        match self.ask(to, request, limit)? {
            Reply::Status(status) => Ok(*status),
            other => Err(other.into_error()),
        }
    }

    fn ask(&mut self, to: &Address, request: &Request, limit: Duration) -> Result<Reply> {
        self.driver.block_on(self.pool.call(to, request, limit)).map_err(|failure| match request {
            Request::Write(_) if failure.was_sent => {
                StoreError::Unconfirmed(format!("{to}: {}", failure.cause)).into()
            }
            _ => failure.cause.into(),
        })
    }
}

fn ensure_sendable(len: usize) -> Result<()> {
    let (what, size, limit) = ("a client's request", len as u64, MAX_SYNC as u64);
    if size > limit { Err(StoreError::TooLarge { what, size, limit }.into()) } else { Ok(()) }
}
