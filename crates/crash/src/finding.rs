//! What happened to a store, and what was wrong with it afterwards.

use crate::damage::Damage;
use crate::loss::Loss;
use crate::session::Problem;
use nvstore_emulator::Site;
use nvstore_emulator::sim::Fault;
use std::fmt;

/// At most this many lost changes are listed for one power cut.
const LISTED: usize = 12;

#[derive(Debug, Clone)]
pub enum Mishap {
    PowerCut { op: Option<usize>, before: Option<Site>, lost: Vec<Loss> },
    Kill { op: Option<usize>, before: Option<Site>, unmade: usize },
    Fault(Fault),
    Damage(Damage),
}

#[derive(Debug, Clone)]
pub struct Finding {
    /// In the order in which they happened.
    mishaps: Vec<Mishap>,
    problem: String,
}

impl Finding {
    pub fn new(problem: String) -> Self {
        Self { mishaps: Vec::new(), problem }
    }

    /// The same finding, with what happened before all that it lists.
    pub fn after(mut self, mishap: Mishap) -> Self {
        self.mishaps.insert(0, mishap);
        self
    }

    /// The operation of the episode that was cut short, after which none matters.
    pub fn interrupted_op(&self) -> Option<usize> {
        match self.mishaps.first()? {
            Mishap::PowerCut { op, .. } | Mishap::Kill { op, .. } => Some(op.unwrap_or(0)),
            _ => None,
        }
    }
}

impl From<Problem> for Finding {
    fn from((op, problem): Problem) -> Self {
        Self::new(match op {
            Some(op) => format!("at operation {} of that process, {problem}", op + 1),
            None => problem,
        })
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut is_restarted = false;
        for mishap in &self.mishaps {
            let moment = |op: &Option<usize>, before: &Option<Site>| {
                let call = match (op, is_restarted) {
                    (None, false) => "creation".to_owned(),
                    (None, true) => "recovery".to_owned(),
                    (Some(op), false) => format!("operation {}", op + 1),
                    (Some(op), true) => format!("operation {} since the restart", op + 1),
                };
                match before {
                    Some(site) => format!("in {call}, before the fence or sync at {site}"),
                    None => format!("once {call} has returned"),
                }
            };
            match mishap {
                Mishap::Fault(Fault::Io(at)) => writeln!(out, "I/O call {} fails.", at + 1)?,
                Mishap::Fault(Fault::NoSpace(at)) => {
                    writeln!(out, "The disk is full from I/O call {} on.", at + 1)?
                }
                Mishap::Damage(damage) => writeln!(out, "Then {damage}.")?,
                Mishap::Kill { op, before, unmade } => {
                    let early =
                        if *unmade > 0 { ", with its last stores not yet made" } else { "" };
                    writeln!(out, "The process dies {}{early}.", moment(op, before))?;
                }
                Mishap::PowerCut { op, before, lost } => {
                    let loses = if lost.is_empty() { "nothing." } else { "these:" };
                    writeln!(out, "The power fails {}, and loses {loses}", moment(op, before))?;
                    lost.iter().take(LISTED).try_for_each(|loss| writeln!(out, "  {loss}"))?;
                    if lost.len() > LISTED {
                        writeln!(out, "  and {} more", lost.len() - LISTED)?;
                    }
                }
            }
            is_restarted |= matches!(mishap, Mishap::Kill { .. } | Mishap::PowerCut { .. });
        }
        write!(out, "Result: {}.", self.problem)
    }
}
