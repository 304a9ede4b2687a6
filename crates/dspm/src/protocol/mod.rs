//! The protocol, on pages. It knows no mapping.
//!
//! While nothing fails, nodes work in one *view*. A node that sees any request fail leaves the view,
//! and the dispatcher then has all nodes recover into a new one. So the code for fetching,
//! committing, evicting and migrating has no failure to handle, and recovery has one case:
//!
//! - Every page has a version, and a commit is acknowledged once its pages are on as many nodes as
//!   their degree. So the highest version that survives is never too old.
//! - A commit of several pages has a record of all its edits. No other node makes any of them unless
//!   it keeps that record, or as many nodes as the degree do. So whatever survives of a commit, the
//!   means to finish it survive too.

mod catalog;
mod committer;
mod dispatcher;
mod fairness;
mod holder;
mod owner;
mod placement;
mod recovery;
mod state;

pub use catalog::Handle;
pub use committer::{Commit, Grant};
pub use state::State;

use crate::message::{Call, Data, Reply, Request, Status};
use crate::store::Store;
use crate::view::{DatasetId, Epoch, NodeId};
use crate::{Config, Error, Result};
use nvstore::Db;
use nvstore_net::{Coordinator, Endpoint, Error as NetError, Incoming, Pool, Task, lock};
use owner::Portion;
use state::Phase;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

/// Ticks in a failure timeout.
const TICKS: u32 = 10;

/// Failure timeouts that a request may take, since it may make requests of its own.
const REQUEST: u32 = 3;

/// What a [`Service`] runs on, real or simulated.
pub struct Surroundings {
    /// Its network.
    pub endpoint: Endpoint,
    /// Without one, the first node is the dispatcher and no node is ever left out.
    pub coordinator: Option<Arc<dyn Coordinator>>,
    /// Its persistent memory, which nothing else uses.
    pub db: Db,
    /// A number that no other node or restart has.
    pub entropy: u64,
}

/// A node, as tasks of the caller's runtime, whose datasets are used page by page and not mapped.
/// Most programs want a [`Node`](crate::Node); this is for simulations. Dropping it is a crash.
pub struct Service {
    pub(crate) shared: Arc<Shared>,
    pub(crate) tasks: JoinSet<()>,
}

pub struct Shared {
    pub config: Config,
    me: NodeId,
    state: Mutex<State>,
    /// Told when the phase, a lock or a barrier changes.
    changed: Notify,
    /// Told when another node fetches one page, as it does on a fault.
    pub fetched: Notify,
    /// For pages, and for all else. They are counted apart.
    data: Pool,
    control: Pool,
    coordinator: Option<Arc<dyn Coordinator>>,
}

impl Service {
    /// Recovers the node with this name, and starts it.
    pub async fn start(config: &Config, name: &str, surroundings: Surroundings) -> Result<Self> {
        let Surroundings { endpoint, coordinator, db, entropy } = surroundings;
        let me = NodeId(config.index_of(name)? as u8);
        let own = &config.nodes[me.index()];
        let listener = endpoint.listen(&own.address).await?;
        let dispatcher = match coordinator {
            _ if me.index() == 0 => "the other nodes",
            Some(_) => "a dispatcher",
            None => &config.nodes[0].name,
        };
        let state = State {
            me,
            store: Store::open(db, &own.name, me, entropy)?,
            phase: Phase::Frozen(format!("{} is waiting to hear from {dispatcher}", own.name)),
            round: Default::default(),
            is_recovering: false,
            wishes: Vec::new(),
            led_at: Instant::now(),
            awaited: None,
            standings: Default::default(),
            migrations: 0,
            evictions: 0,
        };
        let (data, control) = (Pool::new(endpoint.counted_apart()), Pool::new(endpoint));
        let (config, state) = (config.clone(), Mutex::new(state));
        let (changed, fetched) = Default::default();
        let shared =
            Arc::new(Shared { config, me, state, changed, fetched, data, control, coordinator });

        let (mut tasks, server) = (JoinSet::new(), shared.clone());
        tasks.spawn(listener.serve(move |incoming| server.clone().converse(incoming)));
        tasks.spawn(shared.clone().dispatch());
        tasks.spawn(shared.clone().tend_pages());
        shared.all_nodes().for_each(|node| _ = tasks.spawn(shared.clone().poll(node)));
        Ok(Self { shared, tasks })
    }

    /// What the node says of itself.
    pub fn status(&self) -> Status {
        self.shared.status()
    }
}

impl Shared {
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn all_nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.config.nodes.len() as u8).map(NodeId)
    }

    fn name(&self, node: NodeId) -> &str {
        self.config
            .nodes
            .get(node.index())
            .map_or("a node that this one's list lacks", |node| &node.name)
    }

    fn tick(&self) -> Duration {
        self.config.failure_timeout / TICKS
    }

    /// The state, if this node is still working in that view.
    pub fn within(&self, epoch: Epoch) -> Result<MutexGuard<'_, State>> {
        let state = self.state();
        match state.obstacle() {
            None if state.epoch() == epoch => Ok(state),
            obstacle => {
                Err(Error::Unavailable(obstacle.unwrap_or("it has recovered meanwhile".into())))
            }
        }
    }

    /// Waits until `test` finds something, or `limit` has passed.
    async fn until<T>(&self, limit: Duration, mut test: impl FnMut() -> Option<T>) -> Option<T> {
        if let Some(found) = test() {
            return Some(found);
        }
        let watch = async {
            loop {
                let changed = self.changed.notified();
                match test() {
                    Some(found) => return found,
                    None => changed.await,
                }
            }
        };
        timeout(limit, watch).await.ok()
    }

    /// Waits for a view, and gives its epoch.
    async fn ready(&self, deadline: Instant) -> Result<Epoch> {
        let epoch =
            || Some(self.state()).filter(|state| state.is_ready()).map(|state| state.epoch());
        let found = self.until(deadline.saturating_duration_since(Instant::now()), epoch).await;
        found.ok_or_else(|| {
            Error::Unavailable(self.state().obstacle().unwrap_or("it is recovering".into()))
        })
    }

    fn deadline(&self) -> Instant {
        Instant::now() + self.config.patience
    }

    /// Leaves a view, which has the dispatcher make another.
    fn leave(&self, epoch: Epoch, cause: &Error) {
        if let Ok(mut state) = self.within(epoch) {
            state.phase = Phase::Frozen(cause_of(cause));
            self.changed.notify_waiters();
        }
    }

    pub fn stop(&self) {
        let mut state = self.state();
        (state.phase, state.awaited) = (Phase::Frozen("this node has stopped".into()), None);
    }

    /// Asks until the reply is not `Later`. A failure ends this node's part in the view.
    async fn ask(&self, epoch: Epoch, to: NodeId, dataset: DatasetId, data: Data) -> Result<Reply> {
        let call = Call { epoch, from: self.me, request: Request::Data(dataset, data) };
        loop {
            match self.send(to, &call).await.inspect_err(|cause| self.leave(epoch, cause))? {
                Reply::Later => drop(self.within(epoch)?),
                reply => return Ok(reply),
            }
        }
    }

    async fn send(&self, to: NodeId, call: &Call) -> Result<Reply> {
        let (pool, limit) = match call.request {
            Request::Data(..) | Request::Barrier { .. } => {
                (&self.data, REQUEST * self.config.failure_timeout)
            }
            Request::Recover(_) => (&self.control, REQUEST * self.config.failure_timeout),
            Request::Poll(_) | Request::Status => (&self.control, self.config.failure_timeout),
        };
        if to == self.me {
            return self.answer(call).await;
        }
        let node = self
            .config
            .nodes
            .get(to.index())
            .ok_or_else(|| Error::Unavailable(self.name(to).into()))?;
        match pool.call(&node.address, call, limit).await {
            Ok(Reply::Failed(cause)) => {
                Err(Error::Unavailable(format!("{} says: {cause}", node.name)))
            }
            Ok(reply) => Ok(reply),
            Err(failure) => Err(Error::Unavailable(format!(
                "{} cannot be reached: {}",
                node.name, failure.cause
            ))),
        }
    }

    fn answer<'a>(
        &'a self,
        &Call { epoch, from, ref request }: &'a Call,
    ) -> Task<'a, Result<Reply>> {
        Box::pin(async move {
            if from.index() >= self.config.nodes.len() && !matches!(request, Request::Status) {
                return Err(Error::invalid(
                    "the asker is not in this node's list; give all nodes one file",
                ));
            }
            match request {
                Request::Status => Ok(Reply::Status(Box::new(self.status()))),
                Request::Poll(awaited) => Ok(self.stand(from, awaited.clone())),
                Request::Recover(step) => self.recover(epoch, step).await,
                Request::Barrier { name, step } => {
                    self.hold_at_barrier(epoch, from, name, *step).await
                }
                Request::Data(dataset, data) => {
                    // Such a request proves that its view was completed.
                    self.activate(epoch)?;
                    self.serve(epoch, from, *dataset, data)
                        .await
                        .inspect_err(|cause| self.leave(epoch, cause))
                }
            }
        })
    }

    async fn serve(
        &self,
        epoch: Epoch,
        from: NodeId,
        dataset: DatasetId,
        data: &Data,
    ) -> Result<Reply> {
        let spec = &self.within(epoch)?.spec(dataset)?;
        match data {
            Data::Fetch(numbers) => {
                if numbers.len() == 1 {
                    self.fetched.notify_one();
                }
                self.lend(epoch, from, spec, numbers).await
            }
            Data::Commit { serial, claim, edits, is_whole } => {
                let claimed = match claim {
                    Some(claim) => self.claim(epoch, spec, *serial, claim).await?,
                    None => Reply::Done,
                };
                match (claimed, edits) {
                    (Reply::Done, Some(edits)) => {
                        let portion = if *is_whole { Portion::Whole } else { Portion::Later };
                        self.apply(epoch, spec, *serial, edits, portion).await
                    }
                    (claimed, _) => Ok(claimed),
                }
            }
            Data::Evict { numbers, if_spare } => {
                self.relieve(epoch, from, spec, numbers, *if_spare).await
            }
            Data::Push(push) => self.within(epoch)?.take_push(spec, push),
            Data::Put { pages, if_room } => {
                let limit = if *if_room { self.config.capacity } else { u64::MAX };
                self.within(epoch)?.take_pages(spec, pages, limit)
            }
            Data::Check(versions) => Ok(self.within(epoch)?.lacking(spec, versions)),
            Data::Drop(numbers) => self.within(epoch)?.give_up(spec, numbers),
            Data::Adopt { chunk, moves, holders } => {
                self.within(epoch)?.adopt(spec, *chunk, *moves, holders)
            }
        }
    }

    async fn converse(self: Arc<Self>, mut incoming: Incoming) {
        let converse = async {
            let mut connection = self.control.endpoint.admit(&mut incoming).await?;
            loop {
                let call: Call = connection.request(self.config.failure_timeout).await?;
                let is_data = matches!(call.request, Request::Data(..) | Request::Barrier { .. });
                connection.count_with(if is_data {
                    &self.data.endpoint
                } else {
                    &self.control.endpoint
                });
                let reply = self
                    .answer(&call)
                    .await
                    .unwrap_or_else(|error| Reply::Failed(cause_of(&error)));
                connection.reply(&reply, self.config.failure_timeout).await?;
            }
        };
        // The other side has the cause too, and reports it.
        let _: Result<Infallible, NetError> = converse.await;
    }

    fn status(&self) -> Status {
        let (state, traffic) = (self.state(), self.data.endpoint.traffic());
        let view = state.store.meta.view.clone().unwrap_or_default();
        let owners = state.round.sets.values().flat_map(|set| &set.owners);
        Status {
            name: self.name(self.me).into(),
            epoch: view.epoch.0,
            members: view.nodes().iter().map(|node| self.name(node).into()).collect(),
            datasets: view
                .datasets
                .iter()
                .map(|spec| {
                    (
                        spec.name.clone(),
                        spec.shape,
                        state.store.stored(spec.id, 0..spec.pages()).count() as u64,
                    )
                })
                .collect(),
            obstacle: state.obstacle(),
            chunks: owners.filter(|owner| owner.node == self.me).count() as u64,
            migrations: state.migrations,
            evictions: state.evictions,
            messages: traffic.messages(),
            bytes: traffic.bytes(),
        }
    }
}

fn cause_of(error: &Error) -> String {
    if let Error::Unavailable(cause) = error { cause.clone() } else { error.to_string() }
}

fn unexpected(reply: Reply) -> Error {
    let kind = std::mem::discriminant(&reply);
    Error::Unavailable(format!("a node gave the answer to another question: {kind:?}"))
}
