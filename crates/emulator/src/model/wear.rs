//! Counts the stores to each line of the device.

use std::collections::HashMap;
use std::ops::Range;

/// Counters are made for this many neighbouring lines at once.
const GROUP: u64 = 256;

#[derive(Default)]
pub struct Wear {
    groups: HashMap<u64, Box<[u32; GROUP as usize]>>,
    /// The most stores to one line.
    pub hottest: u32,
}

impl Wear {
    #[cold]
    pub fn store(&mut self, Range { start: mut line, end }: Range<u64>) {
        while line < end {
            let group = self.groups.entry(line / GROUP).or_insert_with(|| Box::new([0; _]));
            let (first, len) = (line % GROUP, (end - line).min(GROUP - line % GROUP));
            for stores in &mut group[first as usize..][..len as usize] {
                *stores = stores.saturating_add(1);
                self.hottest = self.hottest.max(*stores);
            }
            line += len;
        }
    }
}
