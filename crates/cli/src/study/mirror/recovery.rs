//! How long a cluster takes to be whole, or to take writes, again.

use super::bench::{Bench, VALUE, lacks};
use super::cluster::{Cluster, wait_for};
use crate::study::bare;
use crate::{Error, Result};
use nvstore_net::testing::Server;
use nvstore_study::{Outcome, fields};
use serde_json::json;
use std::time::Instant;

pub const NEW_NODE: &str = "new node";
pub const FAILOVER: &str = "failover";
pub const CASES: [&str; 5] = [NEW_NODE, "mirror back", "primary back", "promotion", FAILOVER];

/// Updates that a node misses.
const MISSED: u64 = 1000;

pub fn measure(bench: &Bench, case: &str, bytes: u64) -> Result<Outcome> {
    if let Some(skipped) = (case == FAILOVER).then(|| lacks("etcd")).flatten() {
        return Ok(skipped);
    }
    let folder = bench.memory().folder()?;
    let etcd = (case == FAILOVER).then(|| Server::etcd(folder.path())).transpose()?;
    let mut cluster = bench.cluster("sync-flush", |config| {
        config.etcd.extend(etcd.iter().map(|etcd| etcd.address.clone()))
    })?;
    let (db, records) = (cluster.node(0).db()?, bytes / 1024);
    for first in (0..records).step_by(1024) {
        db.write(|tx| (first..first + 1024).try_for_each(|key| tx.put(key.to_be_bytes(), VALUE)))?;
    }
    let size = db.stats()?.file_bytes;
    let miss = |cluster: &Cluster, primary: usize, force| {
        cluster.node(primary).promote(force)?;
        let db = cluster.node(primary).db()?;
        Ok::<_, Error>((0..MISSED).try_for_each(|turn| {
            db.patch((turn * records / MISSED).to_be_bytes(), 0, b"missed").map(drop)
        })?)
    };

    let lost = usize::from(case == NEW_NODE || case == "mirror back");
    let survivor = 1 - lost;
    cluster.nodes[lost] = None;
    match case {
        NEW_NODE => {
            std::fs::remove_dir_all(&cluster.config.nodes[1].dir).map_err(Error::failed)?;
            cluster.node(0).promote(true)?;
        }
        "mirror back" | "primary back" => {
            wait_for("the link to end", || cluster.node(survivor).status().followers.is_empty())?;
            miss(&cluster, survivor, survivor == 0)?;
        }
        _ => {}
    }

    let (start, before) = (Instant::now(), private_bytes());
    let mut peak = before;
    if case == FAILOVER || case == "promotion" {
        (case != FAILOVER).then(|| cluster.node(1).promote(false)).transpose()?;
        wait_for("a write", || cluster.node(1).db().and_then(|db| db.put("after", "it")).is_ok())?;
    } else {
        cluster.restart(lost)?;
        wait_for("the copy", || {
            peak = peak.max(private_bytes());
            cluster.node(lost).status().is_ready
        })?;
    }
    let took = start.elapsed();
    cluster.verify()?;
    let received = cluster.nodes[lost]
        .as_ref()
        .map(|node| node.status())
        .map(|it| it.copied_bytes + it.streamed_bytes);
    drop((db, cluster));
    let bare = (case == NEW_NODE).then(|| bare::stream(size)).transpose()?;
    Ok(Outcome::Measured(fields(json!({
        "recovery_ms": took.as_secs_f64() * 1e3,
        "store_bytes": size,
        "received_bytes": received,
        "private_growth_bytes": peak.zip(before).map(|(peak, before)| peak - before),
        "gb_per_sec": bare.map(|_| size as f64 / took.as_secs_f64() / 1e9),
        "share_of_bare": bare.map(|bare| bare.as_secs_f64() / took.as_secs_f64()),
    }))))
}

/// This process's anonymous memory, where the system tells.
fn private_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    kib.trim().trim_end_matches(" kB").parse::<u64>().ok().map(|kib| kib << 10)
}
