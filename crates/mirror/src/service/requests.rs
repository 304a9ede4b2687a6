//! Answers the nodes and clients that connect.

use super::Shared;
use crate::message::{Reply, Request, Write};
use crate::{Error, MAX_SYNC, Result};
use nvstore::{Db, Error as StoreError};
use nvstore_net::{Error as NetError, Incoming};
use std::convert::Infallible;
use std::sync::Arc;

impl Shared {
    pub(super) async fn serve(self: Arc<Self>, mut incoming: Incoming) {
        let outcome = self.converse(&mut incoming).await;
        if let Err(Error::Store(_) | Error::Network(NetError::Refused(_))) = outcome {
            let party = format!("a connection from {}", incoming.from.ip());
            self.machine().note_outcome(&party, &outcome);
        }
    }

    async fn converse(self: &Arc<Self>, incoming: &mut Incoming) -> Result<Infallible> {
        let mut connection = self.endpoint.admit(incoming).await?;
        let timeout = self.config.failure_timeout;
        loop {
            let reply = match connection.request(timeout).await? {
                Request::Follow(follow) => return self.feed(&mut connection, follow).await,
                request => self.answer(request).await.unwrap_or_else(Reply::of_error),
            };
            connection.reply(&reply, timeout).await?;
        }
    }

    async fn answer(self: &Arc<Self>, request: Request) -> Result<Reply> {
        match request {
            Request::Gossip(card) => self.change(|machine| {
                machine.learn(card.roles).map(|()| Reply::Gossip(machine.card()))
            }),
            Request::Promote { force } => self.promote(force).await.map(|()| self.status()),
            Request::Status => Ok(self.status()),
            request => {
                let shared = self.clone();
                let work = tokio::task::spawn_blocking(move || shared.use_store(request));
                Ok(work.await.map_err(|cause| StoreError::Unconfirmed(cause.to_string()))??)
            }
        }
    }

    fn status(&self) -> Reply {
        Reply::Status(Box::new(self.machine().status()))
    }

    fn use_store(&self, request: Request) -> nvstore::Result<Reply> {
        match request {
            Request::Get { key } => {
                let value = self.read(|db| db.get(key))?;
                ensure_sendable(value.as_ref().map_or(0, Vec::len)).map(|()| Reply::Value(value))
            }
            Request::Scan { from, limit } => {
                self.read(|db| page(db, from, limit)).map(Reply::Records)
            }
            Request::Write(writes) => self.db()?.write(|tx| {
                let apply = |found: u32, write| match write {
                    Write::Put { key, value } => tx.put(key, value).map(|()| found),
                    Write::Delete { key } => {
                        tx.delete(key).map(|was_there| found + u32::from(was_there))
                    }
                };
                writes.into_iter().try_fold(0, apply).map(Reply::Written)
            }),
            _ => unreachable!("the caller has answered the others"),
        }
    }
}

/// As many records as fit in a frame, from one consistent state.
fn page(db: &Db, from: Vec<u8>, limit: u32) -> nvstore::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    db.read(|tx| {
        let (mut records, mut bytes) = (Vec::new(), 0);
        for record in tx.range(from..).take(limit as usize) {
            let (key, value) = record?;
            bytes += key.len() + value.len() + 8;
            if records.is_empty() {
                ensure_sendable(value.len())?;
            } else if bytes > MAX_SYNC {
                break;
            }
            records.push((key, value));
        }
        Ok(records)
    })
}

fn ensure_sendable(len: usize) -> nvstore::Result<()> {
    let (what, size, limit) = ("a value for a client", len as u64, MAX_SYNC as u64);
    if size > limit { Err(StoreError::TooLarge { what, size, limit }) } else { Ok(()) }
}
