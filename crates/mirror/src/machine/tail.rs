//! The newest sync points, in memory, for the nodes that this one feeds.

use crate::Position;
use std::collections::VecDeque;

/// About what a point takes beside its body.
const OVERHEAD: u64 = 64;

pub struct Point {
    pub position: Position,
    pub body: Box<[u8]>,
    /// The bytes of all points up to and including this one.
    total: u64,
}

pub struct Tail {
    /// The point before the first. Its body is gone.
    base: Point,
    points: VecDeque<Point>,
}

impl Tail {
    pub fn after(position: Position) -> Self {
        Self { base: Point { position, body: Box::default(), total: 0 }, points: VecDeque::new() }
    }

    fn last(&self) -> &Point {
        self.points.back().unwrap_or(&self.base)
    }

    pub fn head(&self) -> Position {
        self.last().position
    }

    pub fn push(&mut self, position: Position, body: &[u8]) {
        let total = self.last().total + OVERHEAD + body.len() as u64;
        self.points.push_back(Point { position, body: body.into(), total });
    }

    pub fn get(&self, number: u64) -> Option<&Point> {
        match number.checked_sub(self.base.position.number)?.checked_sub(1) {
            Some(index) => self.points.get(usize::try_from(index).ok()?),
            None => Some(&self.base),
        }
    }

    /// Whether every point after this one is here.
    pub fn continues(&self, position: Position) -> bool {
        self.get(position.number).is_some_and(|point| point.position == position)
    }

    pub fn bytes_after(&self, number: u64) -> u64 {
        self.last().total - self.get(number).unwrap_or(&self.base).total
    }

    /// Drops the oldest points beyond `bytes`, but none after `needed`.
    pub fn trim(&mut self, bytes: u64, needed: u64) {
        while self.last().total - self.base.total > bytes
            && let Some(point) = self.points.pop_front_if(|point| point.position.number <= needed)
        {
            self.base = Point { body: Box::default(), ..point };
        }
    }
}
