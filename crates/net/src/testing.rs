//! A cluster on one machine: free ports, and servers that die with their owner.

use crate::{Address, Error, Result};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Below the kernel's ephemeral ports, so that no connection takes one while its node is down.
const PORTS: std::ops::Range<u32> = 20_000..32_000;
const PORTS_PER_PROCESS: u32 = 499;

const STARTUP: Duration = Duration::from_secs(20);

/// A loopback address that nothing listens on now, and that this process has not lately given out.
pub fn free_address() -> Result<Address> {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let first = std::process::id().wrapping_mul(PORTS_PER_PROCESS);
    let next =
        |_| PORTS.start + first.wrapping_add(TRIED.fetch_add(1, Relaxed)) % PORTS.len() as u32;
    let is_free = |&port: &u32| TcpListener::bind((Ipv4Addr::LOCALHOST, port as u16)).is_ok();
    let port =
        PORTS.map(next).find(is_free).ok_or_else(|| Error::io("find a port", "none is free"));
    port.map(|port| Address::loopback(port as u16))
}

/// A child process, which is killed when this is dropped.
pub struct Server {
    /// Where it listens.
    pub address: Address,
    child: Child,
}

impl Server {
    /// Runs `command`, and waits until it listens at `address`.
    pub fn start(command: &mut Command, address: Address) -> Result<Self> {
        let action = format!("start {}", command.get_program().display());
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        let mut server = Self { address, child: child.map_err(|cause| Error::io(&action, cause))? };
        let start = Instant::now();
        while TcpStream::connect((server.address.host(), server.address.port())).is_err() {
            if let Ok(Some(status)) = server.child.try_wait() {
                return Err(Error::io(action, status));
            } else if start.elapsed() > STARTUP {
                return Err(Error::io(action, Error::Silent(STARTUP)));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(server)
    }

    /// Runs the `etcd` on the path, alone and with its default timing, with its data in `directory`.
    pub fn etcd(directory: &Path) -> Result<Self> {
        let (address, peers) = (free_address()?, format!("http://{}", free_address()?));
        let clients = format!("http://{address}");
        let mut etcd = Command::new("etcd");
        etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients])
            .args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers])
            .args(["--initial-cluster", &format!("default={peers}"), "--data-dir"])
            .arg(directory)
            .stderr(Stdio::null());
        Self::start(&mut etcd, address)
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // It may have ended by itself.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
