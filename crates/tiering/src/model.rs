//! A regression tree from a workload's features to a device's latency, with a surface in each leaf.

use crate::{Error, Features, Result};
use smartcore::linalg::basic::arrays::Array;
use smartcore::linalg::basic::matrix::DenseMatrix;
use smartcore::linear::ridge_regression::{RidgeRegression, RidgeRegressionParameters};
use smartcore::tree::decision_tree_regressor::{
    DecisionTreeRegressor, DecisionTreeRegressorParameters,
};
use std::collections::BTreeMap;

const FEATURES: [&str; 6] =
    ["write_ratio", "outstanding", "size", "write_randomness", "read_randomness", "free_space"];

/// Enough to fit a surface through noise. Fewer samples make small leaves, with only their means.
const LEAF: usize = 80;
const TERMS: usize = (FEATURES.len() + 1) * (FEATURES.len() + 2) / 2;
const RIDGE: f64 = 0.003;

type Point = [f64; FEATURES.len()];
type Tree = DecisionTreeRegressor<f64, f64, DenseMatrix<f64>, Vec<f64>>;

/// One measurement of a device.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    /// The workload.
    pub features: Features,
    /// Its mean latency.
    pub latency_us: f64,
}

/// Predicts a device's latency as it would be with the memory bus to itself.
///
/// It works on logarithms, so that an error counts by its share of the latency.
pub struct Model {
    tree: Tree,
    /// By the bits of the leaf's mean, which is all that the tree tells of a leaf.
    surfaces: BTreeMap<u64, Surface>,
    /// The corners of the box that the samples fill. Nothing is known outside it.
    bounds: [Point; 2],
    root: Option<&'static str>,
}

/// A quadratic in the distances from the middle of a leaf.
struct Surface {
    centre: Point,
    weights: Vec<f64>,
}

impl Model {
    /// Fits a model to two samples or more.
    pub fn train(samples: &[Sample]) -> Result<Self> {
        let points = Vec::from_iter(samples.iter().map(|sample| point(&sample.features)));
        let logs = Vec::from_iter(samples.iter().map(|sample| sample.latency_us.ln()));
        if samples.len() < 2 || !points.iter().flatten().chain(&logs).all(|it| it.is_finite()) {
            return Err(untrainable("it needs two samples, with sizes and latencies above zero"));
        }
        let rows = matrix(&points);
        let leaf = if samples.len() < 2 * LEAF { samples.len().div_ceil(8) } else { LEAF };
        let shape = DecisionTreeRegressorParameters::default().with_min_samples_leaf(leaf);
        let grow = |shape| Tree::fit(&rows, &logs, shape).map_err(untrainable);
        let (tree, stump) = (grow(shape.clone())?, grow(shape.with_max_depth(2))?);
        let weights = stump.compute_feature_importances(false).map_err(untrainable)?;
        let root = weights.iter().position(|&weight| weight > 0.0).map(|index| FEATURES[index]);

        let mut leaves = BTreeMap::<u64, (Vec<Point>, Vec<f64>)>::new();
        for (index, mean) in tree.predict(&rows).map_err(untrainable)?.into_iter().enumerate() {
            let (own, residuals) = leaves.entry(mean.to_bits()).or_default();
            own.push(points[index]);
            residuals.push(logs[index] - mean);
        }
        let surfaces = leaves
            .into_iter()
            .filter(|(_, (own, _))| own.len() > TERMS)
            .map(|(leaf, (own, residuals))| Ok((leaf, Surface::fit(&own, &residuals)?)));
        let corner = |pick: fn(f64, f64) -> f64| {
            std::array::from_fn(|axis| points.iter().map(|it| it[axis]).fold(points[0][axis], pick))
        };
        let bounds = [corner(f64::min), corner(f64::max)];
        Ok(Self { surfaces: surfaces.collect::<Result<_>>()?, tree, bounds, root })
    }

    /// The name of the feature that the root splits on, as in [`Features`].
    pub fn root(&self) -> Option<&'static str> {
        self.root
    }

    /// The mean latency of a workload.
    pub fn latency_us(&self, features: &Features) -> f64 {
        let (raw, [least, most]) = (point(features), self.bounds);
        let at: Point = std::array::from_fn(|axis| raw[axis].max(least[axis]).min(most[axis]));
        let mean = self.tree.predict(&matrix(&[at])).expect("the tree has been fitted")[0];
        (mean + self.surfaces.get(&mean.to_bits()).map_or(0.0, |surface| surface.rise_to(&at)))
            .exp()
    }

    /// The mean of each prediction's error as a share of the measurement.
    pub fn error(&self, samples: &[Sample]) -> f64 {
        let error = |it: &Sample| (self.latency_us(&it.features) / it.latency_us - 1.0).abs();
        samples.iter().map(error).sum::<f64>() / samples.len() as f64
    }
}

impl Surface {
    fn fit(points: &[Point], residuals: &Vec<f64>) -> Result<Self> {
        let mean =
            |axis| points.iter().map(|it: &Point| it[axis]).sum::<f64>() / points.len() as f64;
        let centre: Point = std::array::from_fn(mean);
        let rows = matrix(&Vec::from_iter(points.iter().map(|it| terms(it, &centre))));
        // Normalising would fail on a feature that is the same throughout the leaf.
        let settings = RidgeRegressionParameters::default().with_alpha(RIDGE).with_normalize(false);
        let fitted = RidgeRegression::fit(&rows, residuals, settings).map_err(untrainable)?;
        Ok(Self { centre, weights: fitted.coefficients().iterator(0).copied().collect() })
    }

    fn rise_to(&self, at: &Point) -> f64 {
        terms(at, &self.centre).iter().zip(&self.weights).map(|(term, weight)| term * weight).sum()
    }
}

/// Every product of two of these: one, and the distance along each axis.
fn terms(at: &Point, centre: &Point) -> [f64; TERMS] {
    let factor = |index: usize| at.get(index).map_or(1.0, |own| own - centre[index]);
    let mut pairs = (0..=at.len()).flat_map(|one| (0..=one).map(move |other| (one, other)));
    [(); TERMS].map(|()| pairs.next().map_or(0.0, |(one, other)| factor(one) * factor(other)))
}

fn point(features: &Features) -> Point {
    [
        features.write_ratio,
        features.outstanding.ln(),
        features.size.ln(),
        features.write_randomness,
        features.read_randomness,
        features.free_space,
    ]
}

fn matrix<const N: usize>(points: &[[f64; N]]) -> DenseMatrix<f64> {
    DenseMatrix::new(points.len(), N, points.concat(), false)
        .expect("the shape is that of the values")
}

fn untrainable(cause: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("cannot train a model: {cause}"))
}
