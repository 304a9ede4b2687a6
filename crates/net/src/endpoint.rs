//! Makes connections, with whom it should and no others.

use crate::transport::{Acceptor, Stream};
use crate::{Address, Connection, Error, MAX_FRAME, Result, Tls, Traffic, Transport};
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;

/// A stranger can make a node hold no more than this.
const LONGEST_GREETING: usize = 1024;

/// More wait in the kernel's queue.
const MOST_CONNECTIONS: usize = 512;

/// After a failed accept, such as for lack of descriptors.
const PAUSE: Duration = Duration::from_millis(10);

/// The first frame in each direction. Its layout is the same in every version.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Greeting {
    /// What is spoken, such as `mirror`.
    pub service: String,
    /// The version of that.
    pub version: u32,
    /// The name that the cluster's operator gave it.
    pub cluster: String,
}

/// One node's or client's side of the network. Clones share it.
#[derive(Clone)]
pub struct Endpoint {
    transport: Arc<dyn Transport>,
    tls: Option<Tls>,
    greeting: Arc<Greeting>,
    patience: Duration,
    pub(crate) traffic: Arc<Traffic>,
}

/// A bound address.
pub struct Listener {
    acceptor: Box<dyn Acceptor>,
    places: Arc<Semaphore>,
}

/// A connection that has not greeted yet.
pub struct Incoming {
    /// Where it comes from.
    pub from: SocketAddr,
    stream: Option<Stream>,
    _place: OwnedSemaphorePermit,
}

impl Endpoint {
    /// Connecting and greeting may take `patience`.
    pub fn new(
        transport: Arc<dyn Transport>,
        tls: Option<Tls>,
        greeting: Greeting,
        patience: Duration,
    ) -> Self {
        Self { transport, tls, greeting: Arc::new(greeting), patience, traffic: Arc::default() }
    }

    /// The same, with a count of its own.
    #[must_use]
    pub fn counted_apart(&self) -> Self {
        Self { traffic: Arc::default(), ..self.clone() }
    }

    /// What it has sent.
    pub fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    /// Refuses an address off this machine unless there is TLS.
    pub fn ensure_safe(&self, address: &Address) -> Result<()> {
        if self.tls.is_some() || self.transport.is_private(address) {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "{address} is not a loopback address, so it needs mutual TLS: add a [tls] table with \
             ca, cert and key"
        )))
    }

    /// Binds an address.
    pub async fn listen(&self, at: &Address) -> Result<Listener> {
        self.ensure_safe(at)?;
        let acceptor = self.transport.listen(at).await;
        let acceptor =
            acceptor.map_err(|cause| Error::io(format_args!("listen on {at}"), cause))?;
        Ok(Listener { acceptor, places: Arc::new(Semaphore::new(MOST_CONNECTIONS)) })
    }

    /// Connects to a node of the same cluster.
    pub async fn connect(&self, to: &Address) -> Result<Connection> {
        Error::unless_late(self.patience, async { self.greet(self.stream(to, true).await?).await })
            .await
    }

    /// Admits a node or client of the same cluster. It counts as open until `incoming` is dropped.
    pub async fn admit(&self, incoming: &mut Incoming) -> Result<Connection> {
        let stream = incoming.stream.take().ok_or(Error::Closed)?;
        let secure_and_greet = async {
            match &self.tls {
                Some(tls) => self.greet(tls.accept(stream).await?).await,
                None => self.greet(stream).await,
            }
        };
        Error::unless_late(self.patience, secure_and_greet).await
    }

    /// Unless `always_secure`, a loopback address is reached without TLS.
    pub(crate) async fn stream(&self, to: &Address, always_secure: bool) -> Result<Stream> {
        self.ensure_safe(to)?;
        let stream = self.transport.connect(to).await;
        let stream = stream.map_err(|cause| Error::io(format_args!("connect to {to}"), cause))?;
        match &self.tls {
            Some(tls) if always_secure || !self.transport.is_private(to) => {
                tls.connect(to, stream).await
            }
            _ => Ok(stream),
        }
    }

    /// Under TLS 1.3 a client learns that it was not admitted only when it first reads.
    fn explain(&self, cause: Error) -> Error {
        match (&self.tls, cause) {
            (Some(_), Error::Io { cause, .. }) if cause.contains("alert") => Error::Refused(
                format!("the other side has refused this side's certificate: {cause}"),
            ),
            (None, cause @ (Error::Closed | Error::Io { .. })) => {
                Error::io("greet the other side, which may have stopped or may require TLS", cause)
            }
            (_, cause) => cause,
        }
    }

    /// Both sides speak first, so that both learn the cause of a refusal.
    async fn greet(&self, stream: Stream) -> Result<Connection> {
        let mut connection = Connection::new(stream, LONGEST_GREETING, self.traffic.clone());
        let sent = connection.send(&*self.greeting, &[]).await;
        // A TLS alert that is waiting to be read says more than the write that it broke.
        let heard = connection.receive().await.map_err(|cause| self.explain(cause));
        let (theirs, ours): (Greeting, _) = (heard?.0, &self.greeting);
        sent?;
        connection.limit = MAX_FRAME;
        Err(Error::Refused(if theirs.service != ours.service {
            format!("the other side speaks {:?}, not {:?}", theirs.service, ours.service)
        } else if theirs.version != ours.version {
            format!("the other side has protocol version {}, not {}", theirs.version, ours.version)
        } else if theirs.cluster != ours.cluster {
            format!("the other side is of the cluster {:?}, not {:?}", theirs.cluster, ours.cluster)
        } else {
            return Ok(connection);
        }))
    }
}

impl Listener {
    /// Runs a task for each connection. They end when this does.
    pub async fn serve<F: Future<Output = ()> + Send + 'static>(
        self,
        converse: impl Fn(Incoming) -> F,
    ) {
        let mut connections = JoinSet::new();
        loop {
            connections.spawn(converse(self.accept().await));
            while connections.try_join_next().is_some() {}
        }
    }

    /// Waits for the next connection, and first for room for it.
    pub async fn accept(&self) -> Incoming {
        let _place = self.places.clone().acquire_owned().await.expect("it is never closed");
        loop {
            match self.acceptor.accept().await {
                Ok((stream, from)) => return Incoming { from, stream: Some(stream), _place },
                Err(_) => tokio::time::sleep(PAUSE).await,
            }
        }
    }
}
