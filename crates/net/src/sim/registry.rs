//! A coordinator for simulated hosts.

use crate::{Coordinator, Entry, Error, Result, Revision, Task, lock};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Stands in for etcd. Clones share it.
#[derive(Clone, Default)]
pub struct Registry(Arc<Mutex<Registered>>);

#[derive(Default)]
struct Registered {
    entries: BTreeMap<String, (Entry, Option<Duration>)>,
    revision: i64,
    calls: u32,
    cut_off: BTreeSet<String>,
}

struct Caller {
    registry: Registry,
    host: String,
    latency: Duration,
}

impl Registry {
    /// A host's way to it. Each call takes up to `latency` in each direction.
    pub fn caller(&self, host: &str, latency: Duration) -> Arc<dyn Coordinator> {
        Arc::new(Caller { registry: self.clone(), host: host.into(), latency })
    }

    /// Loses a host's requests and answers, or no longer does.
    pub fn cut_off(&self, host: &str, is_cut_off: bool) {
        let cut_off = &mut lock(&self.0).cut_off;
        _ = if is_cut_off { cut_off.insert(host.into()) } else { cut_off.remove(host) };
    }
}

impl Registered {
    fn put(&mut self, key: &str, value: &[u8], expiry: Option<Duration>) {
        self.revision += 1;
        let entry = Entry { value: value.into(), revision: Revision(self.revision) };
        self.entries.insert(key.into(), (entry, expiry));
    }
}

impl Caller {
    async fn travel(&self) -> Result<()> {
        let eighths = {
            let calls = &mut lock(&self.registry.0).calls;
            *calls += 1;
            calls.wrapping_mul(0x9E37_79B9) >> 29
        };
        tokio::time::sleep(self.latency * eighths / 8).await;
        match lock(&self.registry.0).cut_off.contains(&self.host) {
            true => Err(Error::Silent(self.latency)),
            false => Ok(()),
        }
    }

    async fn call<T>(&self, work: impl FnOnce(&mut Registered, Duration) -> T) -> Result<T> {
        self.travel().await?;
        let answer = {
            let (mut registered, now) = (lock(&self.registry.0), turmoil::sim_elapsed());
            let now = now.expect("it is called by a host");
            registered.entries.retain(|_, (_, expiry)| expiry.is_none_or(|expiry| now < expiry));
            work(&mut registered, now)
        };
        self.travel().await.map(|()| answer)
    }
}

impl Coordinator for Caller {
    fn get<'a>(&'a self, key: &'a str) -> Task<'a, Result<Option<Entry>>> {
        Box::pin(self.call(move |all, _| all.entries.get(key).map(|(entry, _)| entry.clone())))
    }

    fn swap<'a>(
        &'a self,
        key: &'a str,
        expected: Option<Revision>,
        value: &'a [u8],
    ) -> Task<'a, Result<bool>> {
        Box::pin(self.call(move |all, _| {
            let is_unchanged = all.entries.get(key).map(|(entry, _)| entry.revision) == expected;
            is_unchanged.then(|| all.put(key, value, None)).is_some()
        }))
    }

    fn hold<'a>(&'a self, key: &'a str, lease: Duration) -> Task<'a, Result<()>> {
        Box::pin(self.call(move |all, now| all.put(key, &[], Some(now + lease))))
    }
}
