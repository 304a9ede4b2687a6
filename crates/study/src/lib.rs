//! Plans of experiments, their results, and the report on them.
//!
//! A [`Plan`] is experiments, each a product of axes, and so a list of independent [`Cell`]s. A
//! [`Store`] keeps what the caller measures for each. A [`Study`] adds [`Figure`]s and [`Claim`]s,
//! and writes the report. Settings and measurements are flat [`Fields`]: nothing here knows what
//! a cell does.
//!
//! ```
//! use nvstore_study::{Experiment, Figure, Measure, Outcome, Plan, Shard, Store, Study, fields};
//! use serde_json::json;
//!
//! let plan = Plan::new("squares").experiment(Experiment::new("area", 1).axis("side", [1, 2, 3]));
//! let mut study = Study::new("Squares", plan);
//! let area = Measure::new("area", "Area (m²)");
//! study.figures.push(Figure::lines("area", "Area by side", "area", "side", area));
//!
//! let out = tempfile::tempdir()?;
//! let mut store = Store::open(out.path(), &study.plan)?;
//! store.measure(Shard::ALL, &nvstore_study::machine(), |cell, _| {
//!     let side = cell.settings["side"].as_u64().unwrap();
//!     Ok::<_, nvstore_study::Error>(Outcome::Measured(fields(json!({"area": side * side}))))
//! })?;
//! let results = store.results();
//! assert_eq!(results.of("area").with("side", 3).median("area"), Some(9.0));
//! study.write(&results, out.path())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod chart;
mod claim;
mod compare;
mod error;
mod figure;
mod machine;
mod plan;
mod report;
mod results;
mod store;
pub mod text;

pub use claim::{Claim, Finding, Trial, Verdict};
pub use compare::{Change, Comparison, Difference, compare};
pub use error::{Error, Result};
pub use figure::{Figure, Measure};
pub use machine::machine;
pub use plan::{Cell, Experiment, Plan, Shard};
pub use report::Study;
pub use results::{Record, Results, Selection, Spread};
pub use store::{Outcome, Position, Store};

/// Named values, in order: settings, measurements, or a row of both.
pub type Fields = serde_json::Map<String, serde_json::Value>;

/// The fields of a struct or a JSON object, in order.
///
/// # Panics
///
/// If it serialises as anything else.
pub fn fields(of: impl serde::Serialize) -> Fields {
    match serde_json::to_value(of) {
        Ok(serde_json::Value::Object(fields)) => fields,
        _ => panic!("rows are structs of plain fields"),
    }
}

/// Each item once, in the order of first appearance.
fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}
