//! A client of etcd 3.4 or later, through its JSON gateway, which needs no protoc to build.

use crate::{Address, Coordinator, Endpoint, Entry, Error, Result, Revision, Task, lock};
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

const LONGEST_ANSWER: usize = 4 << 20;

/// The members of one etcd cluster. Those off this machine are reached with the endpoint's TLS.
pub struct Etcd {
    endpoint: Endpoint,
    members: Vec<Address>,
    prefix: String,
    patience: Duration,
    failures: AtomicUsize,
    idle: Mutex<Vec<SendRequest<Full<Bytes>>>>,
    /// The lease that each held key is attached to.
    leases: Mutex<HashMap<String, Value>>,
}

impl Etcd {
    /// Keys get `prefix` in front. After a call has failed or taken `patience`, the next one goes
    /// to the next member.
    pub fn new(
        endpoint: &Endpoint,
        members: &[Address],
        prefix: String,
        patience: Duration,
    ) -> Result<Self> {
        members.first().ok_or_else(|| Error::Invalid("etcd needs an address".into()))?;
        members.iter().try_for_each(|member| endpoint.ensure_safe(member))?;
        let (endpoint, members) = (endpoint.clone(), members.to_vec());
        let (failures, idle, leases) = Default::default();
        Ok(Self { endpoint, members, prefix, patience, failures, idle, leases })
    }

    fn key(&self, key: &str) -> String {
        BASE64.encode(format!("{}{key}", self.prefix))
    }

    async fn call(&self, path: &str, request: Value) -> Result<Value> {
        let member = &self.members[self.failures.load(Relaxed) % self.members.len()];
        let outcome = Error::unless_late(self.patience, self.post(member, path, request)).await;
        outcome.map_err(|cause| {
            self.failures.fetch_add(1, Relaxed);
            lock(&self.idle).clear();
            Error::io(format_args!("use etcd at {member}"), cause)
        })
    }

    async fn post(&self, member: &Address, path: &str, request: Value) -> Result<Value> {
        let idle = lock(&self.idle).pop();
        let mut sender = match idle.filter(|sender| !sender.is_closed()) {
            Some(sender) => sender,
            None => {
                let stream = TokioIo::new(self.endpoint.stream(member, false).await?);
                let (sender, connection) = http1::handshake(stream).await.map_err(senseless)?;
                tokio::spawn(connection);
                sender
            }
        };
        let request = hyper::Request::post(format!("/v3/{path}"))
            .header(hyper::header::HOST, member.to_string())
            .body(Full::from(request.to_string()))
            .map_err(senseless)?;
        sender.ready().await.map_err(senseless)?;
        let (head, body) = sender.send_request(request).await.map_err(senseless)?.into_parts();
        let body = Limited::new(body, LONGEST_ANSWER).collect().await.map_err(senseless)?;
        let answer: Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
        // Every answer has a header, so that another server's cannot pass for "no such key".
        if answer.get("header").or(answer["result"].get("header")).is_none() {
            let cause = answer["message"].as_str().unwrap_or("the answer is not etcd's");
            return Err(senseless(format_args!("{}: {cause}", head.status)));
        }
        lock(&self.idle).push(sender);
        Ok(answer)
    }
}

impl Coordinator for Etcd {
    fn get<'a>(&'a self, key: &'a str) -> Task<'a, Result<Option<Entry>>> {
        Box::pin(async move {
            let answer = self.call("kv/range", json!({"key": self.key(key)})).await?;
            let entry = |found: &Value| {
                let value = BASE64.decode(found["value"].as_str().unwrap_or_default());
                let revision = Revision(number(&found["mod_revision"]));
                Ok(Entry { value: value.map_err(senseless)?, revision })
            };
            answer["kvs"].get(0).map(entry).transpose()
        })
    }

    fn swap<'a>(
        &'a self,
        key: &'a str,
        expected: Option<Revision>,
        value: &'a [u8],
    ) -> Task<'a, Result<bool>> {
        // A key that is absent compares as revision zero.
        let (key, revision) = (self.key(key), expected.map_or(0, |Revision(number)| number));
        let request = json!({
            "compare": [{"key": key, "target": "MOD", "mod_revision": revision.to_string()}],
            "success": [{"request_put": {"key": key, "value": BASE64.encode(value)}}],
        });
        Box::pin(async move { Ok(self.call("kv/txn", request).await?["succeeded"] == true) })
    }

    fn hold<'a>(&'a self, key: &'a str, lease: Duration) -> Task<'a, Result<()>> {
        Box::pin(async move {
            let held = lock(&self.leases).get(key).cloned();
            if let Some(id) = held
                && number(&self.call("lease/keepalive", json!({"ID": id})).await?["result"]["TTL"])
                    > 0
            {
                return Ok(());
            }
            let seconds = lease.as_secs_f64().ceil() as u64;
            let id = self.call("lease/grant", json!({"TTL": seconds})).await?["ID"].take();
            self.call("kv/put", json!({"key": self.key(key), "lease": id})).await?;
            lock(&self.leases).insert(key.into(), id);
            Ok(())
        })
    }
}

/// The gateway writes 64-bit numbers as text, and leaves zeros out.
fn number(field: &Value) -> i64 {
    field.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn senseless(cause: impl std::fmt::Display) -> Error {
    Error::Refused(cause.to_string())
}
