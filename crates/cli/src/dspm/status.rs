//! `nvstore dspm status`.

use crate::output::{self, Column, Format};
use crate::{Error, Result};
use nvstore_dspm::{Config, Node, NodeConfig, Status};
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's TOML file
    config: PathBuf,
    /// How to print the nodes
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
}

pub fn describe(status: &Status) -> String {
    status.obstacle.clone().unwrap_or(format!(
        "serving, in view {} of {}",
        status.epoch,
        status.members.join(", ")
    ))
}

pub fn run(args: &Args) -> Result<()> {
    let config = Config::load(&args.config).map_err(Error::usage)?;
    let answers = Node::statuses(&config)?;
    for (name, shape, _) in
        answers.iter().flatten().max_by_key(|it| it.epoch).iter().flat_map(|it| &it.datasets)
    {
        let (size, degree, at) = (
            output::bytes(shape.size as f64),
            shape.degree.unwrap_or(1),
            shape.address.unwrap_or(0),
        );
        output::caption(
            args.format,
            format_args!("Dataset {name}: {size} at {at:#x}, degree {degree}"),
        )?;
    }
    let row = |(node, answer): (&NodeConfig, &nvstore_dspm::Result<Status>)| {
        let status = answer.as_ref().ok();
        output::fields(json!({
            "name": node.name,
            "address": node.address,
            "ready": status.is_some_and(|it| it.obstacle.is_none()),
            "pages": status.map(|it| it.datasets.iter().map(|(.., pages)| pages).sum::<u64>()),
            "chunks": status.map(|it| it.chunks),
            "migrations": status.map(|it| it.migrations),
            "evictions": status.map(|it| it.evictions),
            "messages": status.map(|it| it.messages),
            "bytes": status.map(|it| it.bytes),
            "state": answer.as_ref().map_or_else(ToString::to_string, describe),
        }))
    };
    let rows = Vec::from_iter(config.nodes.iter().zip(&answers).map(row));
    let columns = [
        Column::text("node", "name"),
        Column::yes_or_no("ready", "ready"),
        Column::number("pages", "pages", output::count),
        Column::number("chunks owned", "chunks", output::count),
        Column::number("sent", "bytes", output::bytes),
        Column::text("state", "state"),
    ];
    output::print(args.format, &columns, &rows)?;
    rows.iter()
        .all(|row| row["ready"] == true)
        .then_some(())
        .ok_or_else(|| Error::failed("not every node is serving"))
}
