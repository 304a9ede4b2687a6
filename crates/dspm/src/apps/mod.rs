//! Two applications, written against the public API alone.

mod graph;
mod key_value;
mod pagerank;

pub use graph::Graph;
pub use key_value::KeyValue;
pub use pagerank::PageRank;
