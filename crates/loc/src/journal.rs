//! Every state that a power cut could leave.
//!
//! Timing plays no part: a write that nothing has ordered may be lost however long ago it was
//! issued. Blocks are atomic, and writes to one block arrive in order.

use crate::Image;
use crate::format::{GROUP_BLOCKS, Line};
use crate::image::Change;

/// An ordering that a protocol relies on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// The memory controller writes a group's data blocks before its metadata.
    DataBeforeMetadata,
    /// A transaction's blocks are durable before its commit record is written.
    BlocksBeforeRecord,
    /// A window is durable before it is reported so, goes home, or is followed by another.
    WindowBeforeReport,
    /// Blocks are home before the head passes their copies in the log.
    HomesBeforeHead,
    /// The head is durable before the ids and groups that it has passed are used again.
    HeadBeforeReuse,
}

/// When a change becomes durable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// At any time until the next fence.
    Loose,
    /// Likewise, but not before the other blocks of its group.
    LastOfGroup,
    /// Before any later change. The persistent cache changes its own state in this way.
    InTurn,
    /// At the same instant as the change before it.
    Joined,
}

#[derive(Clone, Copy)]
pub(crate) enum Step {
    Change(Change, Order),
    Fence(Rule),
}

/// A machine's steps towards persistence, from the image that it booted.
pub struct Journal {
    start: Image,
    pub(crate) steps: Vec<Step>,
}

impl Journal {
    pub(crate) fn new(start: Image) -> Self {
        Self { start, steps: Vec::new() }
    }

    /// The number of steps so far.
    pub fn now(&self) -> usize {
        self.steps.len()
    }

    /// The image if the power fails after `point` steps. `survives` decides each write that is
    /// still unordered then. A `broken` rule orders nothing, which shows whether a test needs it.
    pub fn crash(
        &self,
        point: usize,
        broken: Option<Rule>,
        mut survives: impl FnMut() -> bool,
    ) -> Image {
        let point = point.min(self.now());
        let is_joined = |step: &&Step| matches!(step, Step::Change(_, Order::Joined));
        let steps = &self.steps[..point + self.steps[point..].iter().take_while(is_joined).count()];
        let is_fence = |step: &Step| matches!(step, Step::Fence(rule) if Some(*rule) != broken);
        let fenced = steps.iter().rposition(is_fence).unwrap_or(0);

        let (mut image, mut torn_groups) = (self.start.clone(), Vec::new());
        for (at, step) in steps.iter().enumerate() {
            let Step::Change(change, order) = step else { continue };
            let group = match change {
                Change::Write(Line(line), _) => Some(line / GROUP_BLOCKS as u32),
                _ => None,
            };
            let is_durable = match order {
                _ if at < fenced => true,
                Order::InTurn | Order::Joined => true,
                Order::LastOfGroup if broken != Some(Rule::DataBeforeMetadata) => {
                    !torn_groups.contains(&group) && survives()
                }
                Order::LastOfGroup | Order::Loose => survives(),
            };
            if is_durable { image.apply(change) } else { torn_groups.push(group) }
        }
        image
    }
}
