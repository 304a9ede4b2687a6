//! The commands that run, watch and use a mirrored store.

mod demo;
mod node;
mod remote;
mod status;

use crate::{Error, Result};
use nvstore_mirror::{Client, Config};
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run one node of a mirrored store, until Ctrl-C
    Node(node::Args),
    /// Show what each node of a mirrored store is doing; exit 1 if none takes writes
    Status(status::Args),
    /// Make a node the primary
    Promote(status::Promote),
    /// Read and write a mirrored store through its nodes
    #[command(subcommand)]
    Remote(remote::Command),
    /// Mirror a store between three local processes, kill the primary, and fail over
    Demo,
}

#[derive(clap::Args)]
struct Cluster {
    /// The cluster's TOML file
    config: PathBuf,
}

impl Cluster {
    fn load(&self) -> Result<Config> {
        Config::load(&self.config).map_err(Error::usage)
    }

    fn client(&self) -> Result<Client> {
        Ok(Client::new(&self.load()?)?)
    }
}

impl From<nvstore_mirror::Error> for Error {
    fn from(cause: nvstore_mirror::Error) -> Self {
        match cause {
            nvstore_mirror::Error::Network(cause) => cause.into(),
            other => Self::failed(other),
        }
    }
}

impl From<nvstore_net::Error> for Error {
    fn from(cause: nvstore_net::Error) -> Self {
        match cause {
            nvstore_net::Error::Invalid(_) => Self::usage(cause),
            _ => Self::failed(cause),
        }
    }
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::Node(args) => node::run(args),
        Command::Status(args) => status::run(args),
        Command::Promote(args) => status::promote(args),
        Command::Remote(command) => remote::run(command),
        Command::Demo => demo::run(),
    }
}
