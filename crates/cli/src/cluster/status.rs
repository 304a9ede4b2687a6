//! `nvstore status` and `nvstore promote`.

use super::Cluster;
use crate::output::{self, Column, Format, Row};
use crate::{Error, Result};
use nvstore_mirror::{Client, Config, NodeConfig, Role, Status};
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: Cluster,
    /// How to print the nodes
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Promote {
    #[command(flatten)]
    cluster: Cluster,
    /// The mirror; or the primary, to have it go on without a mirror that is down
    name: String,
    /// Do it though commits could be lost. Make sure first that no other primary is running
    #[arg(long)]
    force: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let config = args.cluster.load()?;
    let answers = show(&config, &mut Client::new(&config)?, args.format)?;
    let newest = answers.iter().map(|status| status.epoch).max();
    match answers
        .iter()
        .any(|it| it.role == Role::Primary && it.is_ready && Some(it.epoch) == newest)
    {
        true => Ok(()),
        false => Err(Error::failed("no node takes writes")),
    }
}

/// Prints a row for each node, and returns the answers of those that gave one.
pub fn show(config: &Config, client: &mut Client, format: Format) -> Result<Vec<Status>> {
    let answers = Vec::from_iter(config.nodes.iter().map(|node| client.status(&node.name)));
    let row = |(node, answer): (&NodeConfig, &nvstore_mirror::Result<Status>)| -> Row {
        let status = answer.as_ref().ok();
        let followers = answers.iter().flatten().flat_map(|status| &status.followers);
        output::fields(json!({
            "name": node.name,
            "address": node.address,
            "role": status.map_or(json!("unreachable"), |status| json!(status.role)),
            "ready": status.is_some_and(|status| status.is_ready),
            "epoch": status.map(|status| status.epoch.to_string()),
            "mode": status.map(|status| status.mode),
            "point": status.and_then(|status| Some(status.position?.number)),
            "lag_bytes": followers.filter(|it| it.name == node.name).find_map(|it| it.lag_bytes),
            "streamed_bytes": status.map(|status| status.streamed_bytes),
            "copied_bytes": status.map(|status| status.copied_bytes),
            "state": answer.as_ref().map_or_else(ToString::to_string, |status| status.state.clone()),
        }))
    };
    let columns = [
        Column::text("node", "name"),
        Column::text("role", "role"),
        Column::yes_or_no("ready", "ready"),
        Column::text("epoch", "epoch"),
        Column::number("sync point", "point", output::count),
        Column::number("lag", "lag_bytes", output::bytes),
        Column::text("state", "state"),
    ];
    output::print(format, &columns, &Vec::from_iter(config.nodes.iter().zip(&answers).map(row)))?;
    Ok(answers.into_iter().flatten().collect())
}

pub fn promote(args: &Promote) -> Result<()> {
    let status = args.cluster.client()?.promote(&args.name, args.force)?;
    output::caption(Format::Table, format_args!("epoch {}: {}", status.epoch, status.state))
}
