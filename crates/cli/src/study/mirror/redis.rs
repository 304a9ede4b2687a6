//! The same replicated updates on Redis.

use super::bench::{RECORDS, VALUE, drawn};
use super::cluster::wait_for;
use crate::scratch::Scratch;
use crate::stopwatch::Stopwatch;
use crate::{Error, Result};
use nvstore_net::testing::{Server, free_address};
use nvstore_study::Fields;
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

pub const PROGRAM: &str = "redis-server";

struct Connection {
    stream: BufReader<TcpStream>,
    request: Vec<u8>,
    answer: String,
}

pub fn updates(scratch: &Scratch, clients: u64, duration: Duration) -> Result<Fields> {
    let folders = [scratch.folder()?, scratch.folder()?];
    let primary = start(folders[0].path(), &["--repl-diskless-sync-delay", "0"])?;
    let _replica = start(
        folders[1].path(),
        &["--replicaof", "127.0.0.1", &primary.address.port().to_string()],
    )?;
    let mut loader = Connection::to(&primary)?;
    wait_for("Redis's replica", || loader.replicated(&[b"SET", b"ready", b"1"], b"100").is_ok())?;
    (0..RECORDS)
        .try_for_each(|key| loader.replicated(&[b"SET", &key.to_be_bytes(), &VALUE], b"10000"))?;
    let make = || {
        let mut connection = Connection::to(&primary)?;
        Ok(move |random| {
            let (key, offset, bytes) = drawn(random);
            connection.replicated(
                &[b"SETRANGE", &key.to_be_bytes(), offset.to_string().as_bytes(), &bytes],
                b"10000",
            )
        })
    };
    Ok(Stopwatch::race(clients, duration, make)?.fields())
}

fn start(directory: &Path, flags: &[&str]) -> Result<Server> {
    let (address, mut redis) = (free_address()?, Command::new(PROGRAM));
    redis.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""]);
    redis
        .args(["--appendonly", "yes", "--appendfsync", "always", "--dir"])
        .arg(directory)
        .args(flags);
    Ok(Server::start(&mut redis, address)?)
}

impl Connection {
    fn to(server: &Server) -> Result<Self> {
        let stream = TcpStream::connect(server.address.to_string()).map_err(failed)?;
        stream.set_nodelay(true).map_err(failed)?;
        Ok(Self { stream: BufReader::new(stream), request: Vec::new(), answer: String::new() })
    }

    /// Sends a command that answers in one line, and waits for the replica to have it.
    fn replicated(&mut self, command: &[&[u8]], patience_ms: &[u8]) -> Result<()> {
        let mut exchange = || {
            self.request.clear();
            for words in [command, &[b"WAIT", b"1", patience_ms]] {
                write!(self.request, "*{}\r\n", words.len())?;
                for word in words {
                    write!(self.request, "${}\r\n", word.len())?;
                    self.request.extend_from_slice(word);
                    self.request.extend_from_slice(b"\r\n");
                }
            }
            self.stream.get_mut().write_all(&self.request)?;
            self.answer.clear();
            (0..2).try_for_each(|_| self.stream.read_line(&mut self.answer).map(drop))
        };
        exchange().map_err(failed)?;
        match !self.answer.starts_with('-') && self.answer.ends_with("\n:1\r\n") {
            true => Ok(()),
            false => Err(Error::failed(format_args!("Redis answered {:?}", self.answer))),
        }
    }
}

fn failed(cause: io::Error) -> Error {
    Error::cannot("use Redis", cause)
}
