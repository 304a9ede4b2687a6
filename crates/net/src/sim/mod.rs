//! Hosts on a seeded simulated network (turmoil), and the faults that can befall them.

mod registry;

use crate::transport::{Acceptor, Stream};
use crate::{Address, Coordinator, Endpoint, Greeting, Task, Transport};
use registry::Registry;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use turmoil::net::{TcpListener, TcpStream};

/// Simulated time passes in steps of this, and no message arrives within one.
pub const STEP: Duration = Duration::from_millis(10);

/// What a host or a whole simulation ends with.
pub type Outcome<T = ()> = turmoil::Result<T>;

/// A network, its hosts, and perhaps a coordinator. Hosts are numbered as they are added.
pub struct Stage {
    network: turmoil::Sim<'static>,
    names: Vec<String>,
    registry: Option<Registry>,
}

impl Stage {
    /// A message takes up to `latency`.
    pub fn new(seed: u64, latency: Duration, has_coordinator: bool) -> Self {
        let network = turmoil::Builder::new()
            .rng_seed(seed)
            .tick_duration(STEP)
            .simulation_duration(Duration::MAX)
            .min_message_latency(Duration::from_millis(1))
            .max_message_latency(latency)
            .tcp_capacity(4096)
            .enable_random_order()
            .build();
        Self { network, names: Vec::new(), registry: has_coordinator.then(Registry::default) }
    }

    /// Adds a host, which `live` runs each time that it is started.
    pub fn host<F: Future<Output = Outcome> + 'static>(
        &mut self,
        name: &str,
        greeting: Greeting,
        patience: Duration,
        live: impl Fn(Endpoint, Option<Arc<dyn Coordinator>>) -> F + 'static,
    ) {
        let coordinator = self.registry.as_ref().map(|registry| registry.caller(name, 4 * STEP));
        let endpoint = move || Endpoint::new(Arc::new(Simulated), None, greeting.clone(), patience);
        self.network.host(name, move || live(endpoint(), coordinator.clone()));
        self.names.push(name.into());
    }

    /// Lets steps of time pass. It fails if a host does.
    pub fn pass(&mut self, steps: u32) -> Outcome {
        (0..steps).try_for_each(|_| self.network.step().map(drop))
    }

    /// Drops all of a host's tasks.
    pub fn crash(&mut self, host: usize) {
        self.network.crash(&*self.names[host]);
    }

    /// Starts a host, unless it is running.
    pub fn start(&mut self, host: usize) {
        if !self.network.is_host_running(&*self.names[host]) {
            self.network.bounce(&*self.names[host]);
        }
    }

    /// By `chance`: loses what two hosts send each other, or one the other; holds it back; or cuts
    /// the first off from everyone.
    pub fn disrupt(&mut self, one: usize, other: usize, chance: u32) {
        let (name, other) = (&*self.names[one], &*self.names[other]);
        match chance % 5 {
            0 => self.network.partition(name, other),
            1 => self.network.partition_oneway(name, other),
            2 => self.network.hold(name, other),
            _ => {
                let others = self.names.iter().filter(|&other| other != name);
                others.for_each(|other| self.network.hold(name, &**other));
                self.registry.iter().for_each(|registry| registry.cut_off(name, true));
            }
        }
    }

    /// Delivers what was held back, ends every partition, and starts the hosts that are down.
    pub fn mend(&mut self) {
        for (index, name) in self.names.iter().enumerate() {
            self.registry.iter().for_each(|registry| registry.cut_off(name, false));
            for other in &self.names[..index] {
                self.network.release(&**name, &**other);
                self.network.repair(&**name, &**other);
            }
        }
        (0..self.names.len()).for_each(|host| self.start(host));
    }
}

/// For a test: runs `usual` seeds on two threads, or `NVSTORE_SCHEDULES` of them, or `NVSTORE_SEED`
/// alone. Returns the sums of their counts.
///
/// # Panics
///
/// If a schedule fails, with its seed.
pub fn explore<const N: usize>(
    usual: u64,
    run: impl Fn(u64) -> Outcome<[u64; N]> + Sync,
) -> [u64; N] {
    let number =
        |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("it is a number"));
    let seeds = number("NVSTORE_SEED")
        .map_or(0..number("NVSTORE_SCHEDULES").unwrap_or(usual), |seed| seed..seed + 1);
    let add = |sums: [u64; N], counts: [u64; N]| std::array::from_fn(|at| sums[at] + counts[at]);
    let run_one = |seed| match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(seed)))
    {
        Ok(outcome) => outcome.unwrap_or_else(|cause| panic!("seed {seed}: {cause}")),
        Err(_) => panic!("seed {seed} panicked"),
    };
    let run_half =
        |half| seeds.clone().filter(|seed| seed % 2 == half).map(&run_one).fold([0; N], add);
    std::thread::scope(|scope| {
        let other = scope.spawn(|| run_half(1));
        add(run_half(0), other.join().expect("no schedule fails"))
    })
}

/// The network of the turmoil simulation that the caller is a host of.
struct Simulated;

impl Transport for Simulated {
    fn connect<'a>(&self, to: &'a Address) -> Task<'a, io::Result<Stream>> {
        Box::pin(async { Ok(Box::new(TcpStream::connect((to.host(), to.port())).await?) as _) })
    }

    fn listen<'a>(&self, at: &'a Address) -> Task<'a, io::Result<Box<dyn Acceptor>>> {
        let own = (Ipv4Addr::UNSPECIFIED, at.port());
        Box::pin(async move { Ok(Box::new(TcpListener::bind(own).await?) as _) })
    }

    fn is_private(&self, _: &Address) -> bool {
        true
    }
}

impl Acceptor for TcpListener {
    fn accept(&self) -> Task<'_, io::Result<(Stream, SocketAddr)>> {
        Box::pin(async {
            TcpListener::accept(self).await.map(|(stream, from)| (Box::new(stream) as _, from))
        })
    }
}
