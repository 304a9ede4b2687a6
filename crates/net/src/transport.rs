//! Streams of bytes: from the operating system, or from a simulation.

use crate::{Address, Task};
use std::io;
use std::net::SocketAddr;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

pub trait Acceptor: Send + Sync {
    fn accept(&self) -> Task<'_, io::Result<(Stream, SocketAddr)>>;
}

/// A network that carries ordered streams of bytes.
pub trait Transport: Send + Sync {
    #[doc(hidden)]
    fn connect<'a>(&self, to: &'a Address) -> Task<'a, io::Result<Stream>>;

    #[doc(hidden)]
    fn listen<'a>(&self, at: &'a Address) -> Task<'a, io::Result<Box<dyn Acceptor>>>;

    /// Whether bytes to or from this address stay on this machine.
    fn is_private(&self, address: &Address) -> bool;
}

/// The operating system's TCP.
pub struct Tcp;

impl Transport for Tcp {
    fn connect<'a>(&self, to: &'a Address) -> Task<'a, io::Result<Stream>> {
        Box::pin(async { prompt(TcpStream::connect((to.host(), to.port())).await?) })
    }

    fn listen<'a>(&self, at: &'a Address) -> Task<'a, io::Result<Box<dyn Acceptor>>> {
        Box::pin(async { Ok(Box::new(TcpListener::bind((at.host(), at.port())).await?) as _) })
    }

    fn is_private(&self, address: &Address) -> bool {
        address.is_loopback()
    }
}

impl Acceptor for TcpListener {
    fn accept(&self) -> Task<'_, io::Result<(Stream, SocketAddr)>> {
        Box::pin(async {
            let (stream, from) = TcpListener::accept(self).await?;
            Ok((prompt(stream)?, from))
        })
    }
}

/// Frames are batched before they are written, so Nagle's algorithm could only delay them.
fn prompt(stream: TcpStream) -> io::Result<Stream> {
    stream.set_nodelay(true).map(|()| Box::new(stream) as Stream)
}
