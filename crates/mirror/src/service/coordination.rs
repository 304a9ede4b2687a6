//! Spreads the roles among the nodes, and changes them: by compare-and-swap where there is a
//! coordinator, and otherwise on this node's own authority.

use super::Shared;
use crate::machine::Machine;
use crate::message::{Reply, Request};
use crate::roles::Roles;
use crate::{Error, NodeConfig, Result};
use nvstore_net::Coordinator;
use std::convert::Infallible;
use std::sync::Arc;
use tokio::time::sleep;

const ROLES: &str = "roles";

/// Ticks between two questions to a node, while the roles do not change.
const GOSSIP_TICKS: u32 = 5;

impl Shared {
    pub(super) async fn gossip(self: Arc<Self>, peer: NodeConfig) {
        loop {
            let outcome = self.gossip_with(&peer).await;
            self.machine().note_outcome(&peer.name, &outcome);
            sleep(2 * self.tick()).await;
        }
    }

    async fn gossip_with(&self, peer: &NodeConfig) -> Result<Infallible> {
        let mut connection = self.endpoint.connect(&peer.address).await?;
        loop {
            let (asked, card) = self.change(|machine| (machine.now(), machine.card()));
            let told = card.roles.clone();
            let exchange = async {
                connection.send(&Request::Gossip(card), &[]).await?;
                Ok(connection.receive().await?.0)
            };
            let card = match nvstore_net::Error::unless_late(self.config.failure_timeout, exchange)
                .await?
            {
                Reply::Gossip(card) => card,
                other => return Err(other.into_error()),
            };
            self.change(|machine| {
                machine.hear_answer(&peer.address, asked, card)?;
                machine.note_outcome(&peer.name, &Result::<()>::Ok(()));
                Result::<()>::Ok(())
            })?;
            for _ in (0..GOSSIP_TICKS).take_while(|_| self.machine().roles() == told.as_ref()) {
                sleep(self.tick()).await;
            }
        }
    }

    pub(super) async fn coordinate(self: Arc<Self>) {
        loop {
            let outcome = self.coordinate_once().await;
            self.machine().note_outcome("coordination", &outcome);
            sleep(if self.coordinator.is_some() { 2 * self.tick() } else { self.tick() }).await;
        }
    }

    async fn coordinate_once(&self) -> Result<()> {
        let succession = self.machine().succession();
        if let (Some(roles), Some(coordinator)) = (succession, &self.coordinator)
            && coordinator.get(&lease_of(roles.epoch.term - 1)).await?.is_none()
        {
            let still =
                |machine: &mut Machine| Ok(machine.succession().filter(|now| *now == roles));
            return self.agree(false, still).await.map(drop);
        }
        self.agree(false, |machine| Ok(machine.proposal())).await.map(drop)
    }

    /// Learns the agreed roles, and makes the change to them that `propose` asks for, if any.
    /// `false` means that another came first.
    async fn agree(
        &self,
        force: bool,
        propose: impl FnOnce(&mut Machine) -> Result<Option<Roles>>,
    ) -> Result<bool> {
        let Some(coordinator) = &self.coordinator else {
            return self
                .change(|machine| propose(machine).and_then(|roles| machine.learn(roles)))
                .map(|()| true);
        };
        let entry = coordinator.get(ROLES).await?;
        let parse = |entry: &nvstore_net::Entry| serde_json::from_slice::<Roles>(&entry.value);
        let agreed = entry.as_ref().map(parse).transpose();
        let agreed = agreed
            .map_err(|cause| Error::refused(format_args!("etcd's roles are malformed: {cause}")))?;
        let proposal = self.change(|machine| {
            machine.learn(agreed.clone())?;
            match machine.roles() == agreed.as_ref() {
                true => propose(machine),
                // The coordinator is new, or has lost its data, or this read has been overtaken.
                false if force || machine.has_heard_everyone() => {
                    Ok(propose(machine)?.or(machine.roles().cloned()))
                }
                false => Err(Error::refused(
                    "etcd is behind, and gets the roles when every node answers",
                )),
            }
        })?;
        let Some(roles) = proposal else { return Ok(true) };
        let text = serde_json::to_vec(&roles).expect("roles are plain data");
        let is_agreed = coordinator.swap(ROLES, entry.map(|entry| entry.revision), &text).await?;
        self.change(|machine| machine.learn(is_agreed.then_some(roles))).map(|()| is_agreed)
    }

    pub async fn promote(self: &Arc<Self>, force: bool) -> Result<()> {
        if !self.agree(force, |machine| machine.promotion(force)).await? {
            return Err(Error::refused(
                "the roles changed meanwhile; look at the status, and try again",
            ));
        }
        self.house();
        Ok(())
    }

    /// Only a primary that has its data open holds the lease, so that one which cannot is replaced.
    pub(super) async fn hold_lease(self: Arc<Self>) {
        let Some(coordinator): Option<&dyn Coordinator> = self.coordinator.as_deref() else {
            return;
        };
        let timeout = self.config.failure_timeout;
        loop {
            let leading = || {
                let machine = self.machine();
                machine.run().and(machine.roles()).map(|roles| roles.epoch.term)
            };
            let outcome = coordinator.hold(&lease_of(self.until(leading).await), 2 * timeout).await;
            self.machine().note_outcome("the lease", &outcome);
            sleep(timeout / 2).await;
        }
    }
}

fn lease_of(term: u32) -> String {
    format!("lease/{term}")
}
