//! All that a node keeps on its medium: the mirrored files, the log that changes them atomically,
//! and the roles that it has promised to respect.

mod area;
mod log;
mod stage;
#[cfg(test)]
mod tests;

pub use log::Holding;

use crate::point;
use crate::roles::{Position, Roles};
use area::Area;
use log::{Cursor, Log};
use nvstore_emulator::{Change, Error, Result, Storage};
use stage::Stage;
use std::collections::BTreeMap;

/// Starts the names of the mirrored files, so that no other program takes them for a store.
const DATA: &str = "data.";
const ROLES: &str = "roles";
const NEW_ROLES: &str = "roles.new";

/// On a disk a checkpoint is a sync, so it waits for this many bytes of log, or a quarter of it.
const CHECKPOINT_AFTER: u64 = 4 << 20;

pub struct Replica {
    /// With every record in the log.
    pub holding: Holding,
    pub roles: Option<Roles>,
    home: Storage,
    log_home: Storage,
    area: Area,
    log: Log,
    /// The first record that has not been applied, and what the files hold without it.
    applied: (Cursor, Holding),
    is_fenced: bool,
    stage: Option<Stage>,
}

impl Replica {
    /// Recovers a node's directory, or starts one.
    pub fn open(home: &Storage, log_home: &Storage, log_size: u64) -> Result<Self> {
        for name in [home.list()?, log_home.list()?].concat() {
            let own = [DATA, "log", ROLES, "stage", "lost+found", ".DS_Store"];
            if !own.iter().any(|own| name.starts_with(own)) {
                return Err(Error::Invalid(format!(
                    "the directory holds {name:?}, and is not a node's"
                )));
            }
        }
        let (mut log, mut holding) = Log::open(log_home, log_size)?;
        let applied = (log.end, holding);
        while let Some((position, _, end)) = log.read(log.end) {
            (holding, log.end) = (Holding::At(position), end);
        }
        let (home, area) = (home.clone(), Area::new(home.scoped(DATA)));
        let roles = home.exists(ROLES)?.then(|| read_roles(&home)).transpose()?;
        if roles.is_none() && holding != Holding::Nothing {
            let cause = "the node's log tells of data that its directory lacks; restore the \
                         directory, or empty log_dir too for it to join as a new node";
            return Err(Error::Invalid(cause.into()));
        }
        let mut replica = Self {
            holding,
            roles,
            home,
            log_home: log_home.clone(),
            area,
            log,
            applied,
            is_fenced: true,
            stage: None,
        };
        // After a process crash the last records may be visible and not durable.
        replica.log.persist_again(applied.0)?;
        if let Some(roles) = replica.roles.take() {
            replica.promise(roles)?;
        }
        replica.apply()?;
        replica.checkpoint()?;
        Stage::remove(&replica.home).map(|()| replica)
    }

    /// Fails once a sync has, after which nothing here can be relied on until it is reopened.
    pub fn ensure_sound(&self) -> Result<()> {
        self.home.ensure_writable().and(self.log_home.ensure_writable())
    }

    pub fn member_id(&self) -> u64 {
        self.log.member
    }

    pub fn data(&self) -> &Storage {
        &self.area.storage
    }

    pub fn files(&self) -> Result<Vec<(String, u64)>> {
        self.area.files()
    }

    pub fn position(&self) -> Option<Position> {
        match self.holding {
            Holding::At(position) | Holding::Staged(position) => Some(position),
            _ => None,
        }
    }

    /// The last point whose changes are in the files.
    pub fn applied_position(&self) -> Option<Position> {
        if let Holding::At(position) = self.applied.1 { Some(position) } else { None }
    }

    pub fn is_whole(&self) -> bool {
        !matches!(self.holding, Holding::Nothing | Holding::Unflushed)
    }

    pub fn is_applied(&self) -> bool {
        self.applied.0 == self.log.end && !matches!(self.applied.1, Holding::Staged(_))
    }

    /// Makes roles durable, before anything is done because of them.
    pub fn promise(&mut self, roles: Roles) -> Result<()> {
        let mut file = self.home.create_file(NEW_ROLES)?;
        file.write(0, &serde_json::to_vec(&roles).map_err(Error::corrupt)?)?;
        // Orders the contents before the rename.
        file.sync()?;
        self.home.rename(NEW_ROLES, ROLES)?;
        // Orders the promise before whatever relies on it.
        self.home.sync_names().map(|()| self.roles = Some(roles))
    }

    /// Whether the log takes a point of any size without a checkpoint.
    pub fn has_room(&self) -> bool {
        self.log.has_room_for(self.longest_point())
    }

    fn longest_point(&self) -> usize {
        nvstore_net::MAX_FRAME.min(self.log.size() as usize / 3)
    }

    /// Logs the next point, which is durable after [`Replica::fence`]. The caller has seen room.
    pub fn append(&mut self, position: Position, body: &[u8]) -> Result<()> {
        if body.len() > self.longest_point() || !self.has_room() {
            return Err(Error::Invalid("a sync point does not fit in the log".into()));
        }
        self.log.append(position, body)?;
        (self.holding, self.is_fenced) = (Holding::At(position), false);
        Ok(())
    }

    pub fn fence(&mut self) -> Result<()> {
        if self.is_fenced { Ok(()) } else { self.log.fence().map(|()| self.is_fenced = true) }
    }

    /// Brings the files up to the log. Nobody may be reading them.
    pub fn apply(&mut self) -> Result<()> {
        self.fence()?;
        if let Holding::Staged(position) = self.applied.1 {
            Stage::replay(&self.home, |body| self.area.apply(body, true))?;
            self.declare(Holding::At(position))?;
            Stage::remove(&self.home)?;
        }
        while self.applied.0 != self.log.end {
            let lost = || Error::corrupt("a record of the node's log fails its checksum");
            let (position, body, end) = self.log.read(self.applied.0).ok_or_else(lost)?;
            self.area.apply(body, true)?;
            self.applied = (end, Holding::At(position));
        }
        self.area.fence_memory()?;
        if self.log.used() >= CHECKPOINT_AFTER.min(self.log.size() / 4) {
            self.checkpoint()
        } else {
            Ok(())
        }
    }

    /// Empties the log, all of which has been applied.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.declare(self.holding)
    }

    /// Makes the files durable, and then says that they hold this.
    pub fn declare(&mut self, holding: Holding) -> Result<()> {
        self.area.persist()?;
        self.log.restart(holding)?;
        (self.holding, self.applied) = (holding, (self.log.end, holding));
        Ok(())
    }

    /// Leaves the files to a primary, which flushes its own writes.
    pub fn hand_over(&mut self) -> Result<()> {
        self.abandon_copy();
        if self.holding == Holding::Unflushed {
            self.area.flush_everything()?;
        }
        self.declare(Holding::Leading)?;
        self.area.close()
    }

    /// Ends [`Holding::Unflushed`].
    pub fn flush_everything(&mut self) -> Result<()> {
        self.area.flush_everything().and_then(|()| self.declare(Holding::Leading))
    }

    /// For a primary that relies on its mirror.
    pub fn apply_unflushed(&mut self, body: &[u8]) -> Result<()> {
        self.area.apply(body, false)
    }

    /// Starts to turn the files into those listed. Everything has been applied.
    pub fn begin_copy(&mut self, files: &[(String, u64)]) -> Result<()> {
        let (own, mut body) = (self.data().list()?, Vec::new());
        for name in own.iter().filter(|&name| files.iter().all(|(kept, _)| kept != name)) {
            point::push(&mut body, name, Change::Remove);
        }
        for (name, len) in files {
            point::file_name(name.as_bytes())
                .ok_or_else(|| Error::Invalid(format!("{name:?} is no name of a file")))?;
            if !own.contains(name) {
                point::push(&mut body, name, Change::Create);
            }
            point::push(&mut body, name, Change::Resize { len: *len });
        }
        point::renames(&body)?;
        self.area.close()?;
        if self.position().is_none() {
            // The copy leaves alone what it finds right, which may be visible and not durable.
            self.area.flush_everything()?;
        }
        match self.is_whole() {
            true => self.stage = Some(Stage::create(&self.home)?),
            false => {
                self.declare(Holding::Nothing).map(|()| self.area.owed = Some(BTreeMap::new()))?
            }
        }
        self.copy(&body)
    }

    pub fn copy(&mut self, body: &[u8]) -> Result<()> {
        match &mut self.stage {
            _ if body.is_empty() => Ok(()),
            Some(stage) => stage.append(body),
            None => self.area.apply(body, true).and_then(|()| self.area.fence_memory()),
        }
    }

    pub fn finish_copy(&mut self, position: Position) -> Result<()> {
        if let Some(stage) = self.stage.take() {
            stage.finish(&self.home)?;
        }
        self.area.reach_lengths()?;
        let is_staged = self.is_whole();
        self.declare(if is_staged { Holding::Staged(position) } else { Holding::At(position) })?;
        self.apply()
    }

    pub fn abandon_copy(&mut self) {
        self.area.owed = None;
        if self.stage.take().is_some() {
            // If that fails, the next open removes it.
            _ = Stage::remove(&self.home);
        }
    }
}

fn read_roles(home: &Storage) -> Result<Roles> {
    let file = home.open_file(ROLES)?;
    let mut text = vec![0; file.len().min(4096) as usize];
    file.read(0, &mut text)?;
    serde_json::from_slice(&text)
        .map_err(|cause| Error::corrupt(format_args!("the file {ROLES}: {cause}")))
}
