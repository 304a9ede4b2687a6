//! Medians with their spread, and nvstore's ratio to each peer.

use crate::stores::Contender;
use crate::work::{Figures, Work};
use comfy_table::{CellAlignment, Table, presets};

/// The middle and the ends of one figure over all rounds.
#[derive(Debug, PartialEq)]
struct Spread {
    median: f64,
    least: f64,
    most: f64,
}

impl Spread {
    fn of(figures: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted = Vec::from_iter(figures);
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Self { median, least: sorted[0], most: sorted[last] }
    }

    fn show(&self, decimals: usize) -> String {
        let Self { median, least, most } = self;
        format!("{median:.decimals$} ({least:.decimals$}-{most:.decimals$})")
    }
}

/// `rounds` holds each contender's figures, round by round.
pub fn render(work: &Work, contenders: &[Contender], rounds: &[Vec<Figures>]) -> String {
    let everyone = || 0..contenders.len();
    let ours = || everyone().filter(|&index| contenders[index].peer.is_none());
    let ratio_titles = ours().map(|index| format!("{} ÷ this", contenders[index].name));
    let titles = ["work", "store", "thousand ops/s"].map(String::from);
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(titles.into_iter().chain(ratio_titles));

    for (script, (kind, _)) in work.scripts.iter().enumerate() {
        let rates =
            |index: usize| rounds[index].iter().map(|round| round.ops_per_sec[script] / 1e3);
        let median = |index| Spread::of(rates(index)).median;
        for (index, Contender { name, peer, .. }) in contenders.iter().enumerate() {
            let mut row = vec![kind.to_string(), name.clone(), Spread::of(rates(index)).show(1)];
            let mut setups = everyone().filter(|&other| contenders[other].peer == *peer);
            if peer.is_some() && setups.all(|other| median(other) <= median(index)) {
                let ratios = |own| rates(own).zip(rates(index)).map(|(own, peer)| own / peer);
                row.extend(ours().map(|own| Spread::of(ratios(own)).show(2)));
            }
            table.add_row(row);
        }
    }
    for (contender, rounds) in contenders.iter().zip(rounds) {
        let size = Spread::of(rounds.iter().map(|round| round.size_ratio));
        table.add_row(["size ÷ payload", &contender.name, &size.show(2)]);
    }
    table
        .column_iter_mut()
        .skip(2)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    let legend = "Median (least-most) of the rounds. Ratios are to each peer's fastest setup.";
    format!("{}\n\n{legend}", table.trim_fmt())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spread_has_the_true_median() {
        assert_eq!(Spread::of([9.0, 1.0, 2.0]), Spread { median: 2.0, least: 1.0, most: 9.0 });
        assert_eq!(Spread::of([9.0, 1.0, 2.0, 4.0]).median, 3.0);
    }
}
