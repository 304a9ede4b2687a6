//! `nvstore remote`: the default table of a mirrored store.

use super::Cluster;
use crate::output::{self, Format};
use crate::store::{Failure, Notation, listing, print_value, read_value};
use crate::{Error, Result};
use nvstore_mirror::Write;
use std::ffi::OsString;

/// Records that one request of a scan asks for.
const PAGE: u32 = 10_000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set a key's value
    Put {
        #[command(flatten)]
        key: Key,
        /// Up to 4 MiB [default: all of standard input]
        #[arg(allow_negative_numbers = true)]
        value: Option<OsString>,
    },
    /// Print a key's value; exit 1 if there is none
    Get {
        #[command(flatten)]
        key: Key,
        #[command(flatten)]
        source: Source,
    },
    /// Remove a key; exit 1 if it was not there
    Delete(Key),
    /// List records in key order
    Scan(Scan),
}

#[derive(clap::Args)]
pub struct Key {
    #[command(flatten)]
    cluster: Cluster,
    /// Up to 4,096 bytes
    #[arg(allow_negative_numbers = true)]
    key: OsString,
    #[command(flatten)]
    notation: Notation,
}

#[derive(clap::Args)]
pub struct Source {
    /// Read this node's copy [default: the primary's]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
}

#[derive(clap::Args)]
pub struct Scan {
    #[command(flatten)]
    cluster: Cluster,
    /// Only keys that start with these bytes
    #[arg(long, default_value = "", hide_default_value = true, allow_negative_numbers = true)]
    prefix: OsString,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    notation: Notation,
    /// How to print the records
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl Key {
    fn bytes(&self) -> Result<Vec<u8>> {
        self.notation.argument("the key", &self.key)
    }

    fn missing(&self) -> Error {
        Error::failed(format_args!("there is no key {:?}", self.key))
    }
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::Put { key, value } => {
            let typed = value.as_ref().map(|typed| key.notation.argument("the value", typed));
            let value = typed.unwrap_or_else(|| read_value(key.notation))?;
            Ok(key.cluster.client()?.put(key.bytes()?, value)?)
        }
        Command::Get { key, source } => {
            let found = key.cluster.client()?.get(source.node.as_deref(), key.bytes()?)?;
            print_value(key.notation, &found.ok_or_else(|| key.missing())?)
                .or_else(output::unless_closed)
        }
        Command::Delete(key) => {
            match key.cluster.client()?.write(vec![Write::Delete { key: key.bytes()? }])? {
                0 => Err(key.missing()),
                _ => Ok(()),
            }
        }
        Command::Scan(args) => scan(args),
    }
}

fn scan(args: &Scan) -> Result<()> {
    let (mut client, prefix) =
        (args.cluster.client()?, args.notation.argument("--prefix", &args.prefix)?);
    let (mut from, limit) = (Some(prefix.clone()), args.limit.unwrap_or(usize::MAX));
    let mut next_page = || {
        let page = client.scan(
            args.source.node.as_deref(),
            from.take()?,
            PAGE.min(limit.try_into().unwrap_or(PAGE)),
        );
        from = page.iter().flatten().last().map(|(last, _)| [last, &[0][..]].concat());
        Some(match page {
            Ok(records) => Vec::from_iter(records.into_iter().map(Ok)),
            Err(cause) => vec![Err(nvstore::Error::Unavailable(cause.to_string()))],
        })
    };
    // So that a cluster that cannot be read prints no heading.
    let first =
        next_page().into_iter().flatten().collect::<Result<Vec<_>, _>>().map_err(Error::failed)?;
    let records = first.into_iter().map(Ok).chain(std::iter::from_fn(next_page).flatten());
    let chosen =
        records.take_while(|record| !matches!(record, Ok((key, _)) if !key.starts_with(&prefix)));
    listing::print(args.format, args.notation, chosen.take(limit)).or_else(Failure::into_outcome)
}
