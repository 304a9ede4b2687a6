//! The commands that work on a user's store, through the public API of `nvstore`.
//!
//! Each fails with a [`Failure`], and [`run`] puts the store's path in front of it.

mod bytes;
mod export;
mod import;
mod input;
mod lines;
pub mod listing;
mod open;
mod records;
mod staging;
mod upkeep;

pub use bytes::Notation;
pub use records::{print_value, read_value};

use crate::{Error, output};
use std::io;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set a key's value, creating the store and the table if they are missing
    Put(records::Put),
    /// Print a key's value; exit 1 if there is none
    Get(records::Get),
    /// Remove a key; exit 1 if it was not there
    Delete(records::Delete),
    /// List records in key order
    Scan(records::Scan),
    /// Read the whole store; exit 1 on any damage or leaked space
    Check(upkeep::Check),
    /// Show a store's engine, its size, its medium and what a commit survives there
    Stats(upkeep::Stats),
    /// Copy a store into a new directory
    Backup(upkeep::Backup),
    /// Give a store's unused space back to the filesystem
    Compact(upkeep::Compact),
    /// Write all tables to standard output as JSON Lines
    Export(export::Export),
    /// Add the records of an export to a new or existing store: all of them, or none
    Import(import::Import),
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Store(#[from] nvstore::Error),
    #[error(transparent)]
    Command(#[from] Error),
    /// Of standard output. Any other I/O error is given its action where it happens.
    #[error(transparent)]
    Output(#[from] io::Error),
}

type Result<T, E = Failure> = std::result::Result<T, E>;

pub fn run(command: &Command) -> crate::Result<()> {
    let (store, outcome) = match command {
        Command::Put(args) => (&args.store, args.run()),
        Command::Get(args) => (&args.store, args.run()),
        Command::Delete(args) => (&args.store, args.run()),
        Command::Scan(args) => (&args.store, args.run()),
        Command::Check(args) => (&args.store, args.run()),
        Command::Stats(args) => (&args.store, args.run()),
        Command::Backup(args) => (&args.store, args.run()),
        Command::Compact(args) => (&args.store, args.run()),
        Command::Export(args) => (&args.store, args.run()),
        Command::Import(args) => (&args.store, args.run()),
    };
    outcome.or_else(Failure::into_outcome).map_err(|error| error.during(store.path.display()))
}

impl Failure {
    pub fn into_outcome(self) -> crate::Result<()> {
        match self {
            Self::Output(cause) => output::unless_closed(cause),
            Self::Command(error) => Err(error),
            Self::Store(error) => Err(Error::failed(error)),
        }
    }
}
