//! Where a node listens.

use crate::Error;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

/// A host's name or IP address, and a port: `127.0.0.1:7101`, `[::1]:7101` or `db1.example:7101`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    host: String,
    port: u16,
}

impl Address {
    /// A port of 127.0.0.1.
    pub fn loopback(port: u16) -> Self {
        Self { host: Ipv4Addr::LOCALHOST.to_string(), port }
    }

    /// The name or IP address, which the node's certificate has to name.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether it is this machine by its spelling alone. No name but `localhost` is.
    pub fn is_loopback(&self) -> bool {
        self.host.parse().map_or(self.host == "localhost", |ip: IpAddr| ip.is_loopback())
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let typed = text.trim().to_ascii_lowercase();
        let named = || {
            let (host, port) = typed.rsplit_once(':')?;
            let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            (is_name && (1..=253).contains(&host.len()))
                .then_some((host.into(), port.parse().ok()?))
        };
        let socket = typed.parse::<SocketAddr>().ok();
        let refuse = |why| Err(Error::Invalid(format!("{text:?} {why}")));
        match socket.map(|socket| (socket.ip().to_string(), socket.port())).or_else(named) {
            _ if socket.is_some_and(|socket| socket.ip().is_unspecified()) => {
                refuse("is not an address that others can reach; name the host")
            }
            Some((host, port @ 1..)) => Ok(Self { host, port }),
            _ => refuse("is not a host and a port, such as 127.0.0.1:7101"),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(out, "[{}]:{}", self.host, self.port),
            false => write!(out, "{}:{}", self.host, self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_typed_and_only_plain_loopback_counts() {
        for (typed, shown, is_loopback) in [
            (" LocalHost:1 ", "localhost:1", true),
            ("[::1]:2", "[::1]:2", true),
            ("127.8.0.1:3", "127.8.0.1:3", true),
            ("localhost.example:4", "localhost.example:4", false),
        ] {
            let address: Address = typed.parse().unwrap();
            assert_eq!((&*address.to_string(), address.is_loopback()), (shown, is_loopback));
        }
        for typed in ["", "host", ":1", "host:0", "host:65536", "0.0.0.0:1", "a b:1", "::1:2"] {
            assert!(typed.parse::<Address>().is_err(), "{typed}");
        }
    }
}
