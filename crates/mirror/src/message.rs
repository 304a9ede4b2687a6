//! What nodes and clients say to each other. A connection starts with a [`Request`].

use crate::roles::{Member, Position, Roles};
use crate::{Error, Status};
use serde::{Deserialize, Serialize};

pub const SERVICE: &str = "nvstore mirror";
pub const VERSION: u32 = 1;

/// Who a node is, and the newest roles that it knows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Card {
    pub member: Member,
    pub roles: Option<Roles>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Gossip(Card),
    /// From here on the connection carries [`Down`] and [`Up`].
    Follow(Follow),
    Status,
    Promote {
        force: bool,
    },
    Get {
        key: Vec<u8>,
    },
    Scan {
        from: Vec<u8>,
        limit: u32,
    },
    Write(Vec<Write>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Follow {
    pub card: Card,
    /// `None` if its files are not those of any sync point.
    pub position: Option<Position>,
    pub has_files: bool,
}

/// One part of a client's transaction.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Write {
    /// Sets a key's value.
    Put { key: Vec<u8>, value: Vec<u8> },
    /// Removes a key, if it is there.
    Delete { key: Vec<u8> },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Gossip(Card),
    Status(Box<Status>),
    Value(Option<Vec<u8>>),
    Records(Vec<(Vec<u8>, Vec<u8>)>),
    /// How many deletes found their key.
    Written(u32),
    /// Nothing changed, and another node or a later try may do.
    Unavailable(String),
    Unconfirmed(String),
    Failed(String),
}

/// From a node to one that it feeds.
#[derive(Debug, Serialize, Deserialize)]
pub enum Down {
    /// The payload is its changes.
    Point(Position),
    Beat,
    Roles(Roles),
    Refused(String),
    /// Points follow from the follower's position.
    Resume,
    /// The follower's files are to become these, with these lengths.
    Copy(Vec<(String, u64)>),
    /// Asks for the digests of a span of the follower's file, as it was before the copy.
    Survey {
        name: String,
        offset: u64,
        seed: u64,
    },
    /// The payload is changes that are part of the copy.
    Copying,
    Copied(Position),
}

/// From a follower to the node that feeds it.
#[derive(Debug, Serialize, Deserialize)]
pub enum Up {
    /// Every point up to this number is durable here.
    Ack(u64),
    Beat,
    Digests(Vec<u64>),
}

impl Reply {
    pub fn of_error(error: Error) -> Self {
        match error {
            Error::Store(nvstore::Error::Unavailable(why)) => Self::Unavailable(why),
            Error::Store(nvstore::Error::Unconfirmed(why)) => Self::Unconfirmed(why),
            other => Self::Failed(other.to_string()),
        }
    }

    /// The error that this stands for, when it is not the answer that was expected.
    pub fn into_error(self) -> Error {
        match self {
            Self::Unavailable(why) => nvstore::Error::Unavailable(why).into(),
            Self::Unconfirmed(why) => nvstore::Error::Unconfirmed(why).into(),
            Self::Failed(why) => Error::refused(why),
            _ => Error::refused("the answer is to another question"),
        }
    }
}
