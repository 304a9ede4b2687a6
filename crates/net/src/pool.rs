//! Requests and their replies, each on a connection that no other is using.

use crate::{Address, Connection, Endpoint, Error, lock};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

/// Connections to one node that are kept for later requests.
const KEPT: usize = 4;

/// An endpoint, and its idle connections.
pub struct Pool {
    /// It makes them.
    pub endpoint: Endpoint,
    idle: Mutex<BTreeMap<Address, Vec<Connection>>>,
}

/// Why a request got no reply.
#[derive(Debug)]
pub struct Unanswered {
    /// What went wrong.
    pub cause: Error,
    /// Whether the other side may have carried it out.
    pub was_sent: bool,
}

impl Pool {
    /// It connects when it is first used.
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, idle: Mutex::default() }
    }

    /// Sends a request once, and waits up to `limit` for its reply.
    pub async fn call<Reply: DeserializeOwned>(
        &self,
        to: &Address,
        request: &(impl Serialize + Sync),
        limit: Duration,
    ) -> Result<Reply, Unanswered> {
        let mut connection = match self.take_idle(to) {
            Some(connection) => connection,
            None => self
                .endpoint
                .connect(to)
                .await
                .map_err(|cause| Unanswered { cause, was_sent: false })?,
        };
        let exchange = async {
            connection.send(request, &[]).await?;
            Ok(connection.receive().await?.0)
        };
        let outcome = Error::unless_late(limit, exchange).await;
        let mut idle = lock(&self.idle);
        match (&outcome, idle.get_mut(to)) {
            (Ok(_), Some(kept)) => kept.extend((kept.len() < KEPT).then_some(connection)),
            (Ok(_), None) => drop(idle.insert(to.clone(), vec![connection])),
            // The others have most likely met the same fate.
            (Err(_), _) => drop(idle.remove(to)),
        }
        outcome.map_err(|cause| Unanswered { cause, was_sent: true })
    }

    fn take_idle(&self, to: &Address) -> Option<Connection> {
        let mut idle = lock(&self.idle);
        let kept = idle.get_mut(to)?;
        std::iter::from_fn(|| kept.pop())
            .find_map(|mut connection| connection.is_quiet().then_some(connection))
    }
}
