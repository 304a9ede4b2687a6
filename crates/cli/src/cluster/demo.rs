//! `nvstore demo`: a failover between real processes, with the commands that it stands for.

use super::status;
use crate::output::{self, Format};
use crate::{Error, Result, interrupt};
use nvstore_mirror::{Client, Config};
use nvstore_net::testing::{Server, free_address};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const RECORDS: u32 = 1000;

pub fn run() -> Result<()> {
    interrupt::catch()?;
    let folder = tempfile::tempdir().map_err(|cause| Error::cannot("make a folder", cause))?;
    let (path, mut text) = (folder.path().join("cluster.toml"), String::new());
    for name in ["a", "b", "c"] {
        text += &format!("\n[[node]]\nname = \"{name}\"\naddress = \"{}\"\n", free_address()?);
    }
    std::fs::write(&path, &text).map_err(|cause| Error::cannot("write the settings", cause))?;
    output::emit(&format!("cluster.toml:\n{text}"))?;
    let config = Config::load(&path)?;
    let (client, start) = (&mut Client::new(&config)?, |name| start(&path, &config, name));

    say("Starting three nodes: nvstore node cluster.toml NAME")?;
    let (a, _b, _c) = (start("a")?, start("b")?, start("c")?);
    say(format_args!("Writing {RECORDS} records: nvstore remote put cluster.toml KEY VALUE"))?;
    (0..RECORDS).try_for_each(|number| client.put(format!("key {number}"), number.to_string()))?;
    settle(&config, client)?;

    say(
        "Killing the primary with SIGKILL, and promoting its mirror: nvstore promote cluster.toml b",
    )?;
    drop(a);
    client.promote("b", false)?;
    client.put("written", "after the failover")?;
    status::show(&config, client, Format::Table)?;

    say("Starting the old primary again")?;
    let _a = start("a")?;
    settle(&config, client)?;
    for node in &config.nodes {
        let records = client.scan(Some(&node.name), "", u32::MAX)?.len();
        if records != RECORDS as usize + 1 {
            return Err(Error::failed(format_args!("{} has {records} records", node.name)));
        }
    }
    say(format_args!(
        "Every node has all {} records. With etcd, the mirror promotes itself.",
        RECORDS + 1
    ))
}

fn say(line: impl std::fmt::Display) -> Result<()> {
    interrupt::check().and_then(|()| output::emit(&format!("\n{line}\n")))
}

fn start(path: &Path, config: &Config, name: &str) -> Result<Server> {
    let program =
        std::env::current_exe().map_err(|cause| Error::cannot("find this program", cause))?;
    let mut command = Command::new(program);
    command.arg("node").arg(path).arg(name).stderr(Stdio::null());
    Ok(Server::start(&mut command, config.node(name)?.address.clone())?)
}

/// Shows the nodes once all have the same sync point.
fn settle(config: &Config, client: &mut Client) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < config.patience {
        let position = |name: &str| {
            client.status(name).map(|status| status.position.filter(|_| status.is_ready))
        };
        let all = config
            .nodes
            .iter()
            .map(|node| &*node.name)
            .map(position)
            .collect::<Result<Vec<_>, _>>()?;
        if all.iter().all(|position| position.is_some() && *position == all[0]) {
            break;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    status::show(config, client, Format::Table).map(drop)
}
