//! What a paper says, beside what was measured.

use crate::{Fields, Results, Spread, fields};
use serde_json::json;
use std::fmt;

/// A measured ratio within this factor of the published one reproduces it.
const TOLERANCE: f64 = 1.5;

/// One claim of a paper.
#[derive(Debug, Clone)]
pub struct Claim {
    /// What is claimed.
    pub claim: String,
    /// The paper's figure.
    pub published: String,
    /// How the verdict follows from the figures.
    pub rule: String,
    /// Ours, under the paper's settings.
    pub finding: Finding,
    /// Ours under our own defaults, if the study has those too.
    pub tuned: Option<Finding>,
}

/// What the results say of a claim.
#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    /// Our figure, in a few words.
    pub measured: String,
    /// Whether it bears the claim out.
    pub verdict: Verdict,
    /// The figures that explain it, in sentences.
    pub why: String,
}

/// Whether results bear a claim out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// They do.
    Reproduced,
    /// They do, with a much larger effect.
    Exceeded,
    /// They do with a much smaller effect, or in some cases only.
    Partly,
    /// They do not.
    NotReproduced,
    /// The repetitions disagree about whether there is an effect.
    Inconclusive,
    /// A cell that the claim needs is missing.
    NotMeasured,
}

/// What is claimed, the published figure, the rule for the verdict, and who applies it. A judge
/// that lacks a cell gives `None`.
pub type Trial = (&'static str, &'static str, &'static str, fn(&Results) -> Option<Finding>);

impl Claim {
    /// Judges each claim of a table.
    pub fn judge(trials: &[Trial], results: &Results) -> Vec<Self> {
        let judge = |&(claim, published, rule, judge): &Trial| Self {
            claim: claim.into(),
            published: published.into(),
            rule: rule.into(),
            finding: judge(results).unwrap_or_default(),
            tuned: None,
        };
        trials.iter().map(judge).collect()
    }

    /// Its row of `claims.json`.
    pub fn row(&self) -> Fields {
        let Self { claim, published, rule, finding, tuned } = self;
        fields(json!({
            "claim": claim,
            "published": published,
            "measured": finding.measured,
            "verdict": finding.verdict.to_string(),
            "why": finding.why,
            "rule": rule,
            "tuned": tuned.as_ref().map(|tuned| &tuned.measured),
            "tuned_verdict": tuned.as_ref().map(|tuned| tuned.verdict.to_string()),
            "tuned_why": tuned.as_ref().map(|tuned| &tuned.why),
        }))
    }
}

/// The finding when cells are missing.
impl Default for Finding {
    fn default() -> Self {
        Self { measured: "–".into(), verdict: Verdict::NotMeasured, why: String::new() }
    }
}

impl Verdict {
    /// The rule of [`Verdict::of_gain`], in words.
    pub const GAIN_RULE: &str = "Reproduced within a factor of 1.5 of the published ratio, \
                                 exceeded above that, and partly below it while there is a gain.";

    /// Judges a ratio that is above 1 when the claimed effect is there.
    pub fn of_gain(measured: Spread, published: f64) -> Self {
        match measured.median / published {
            _ if measured.most <= 1.0 => Self::NotReproduced,
            _ if measured.least <= 1.0 => Self::Inconclusive,
            share if share > TOLERANCE => Self::Exceeded,
            share if share >= 1.0 / TOLERANCE => Self::Reproduced,
            _ => Self::Partly,
        }
    }

    /// The rule of [`Verdict::of_goal`], in words.
    pub const GOAL_RULE: &str = "Reproduced if the median meets the goal.";

    /// Judges one of nvstore's own goals.
    pub fn of_goal(is_met: bool) -> Self {
        if is_met { Self::Reproduced } else { Self::NotReproduced }
    }

    /// Judges a claim about every case, which held in some: partly means in at least half.
    pub fn of_cases(held: usize, cases: usize) -> Self {
        match held {
            _ if held == cases => Self::Reproduced,
            _ if 2 * held >= cases => Self::Partly,
            _ => Self::NotReproduced,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Reproduced => "reproduced",
            Self::Exceeded => "exceeded",
            Self::Partly => "partly",
            Self::NotReproduced => "not reproduced",
            Self::Inconclusive => "inconclusive",
            Self::NotMeasured => "not measured",
        })
    }
}
