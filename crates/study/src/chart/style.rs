//! How series look.
//!
//! They come in pairs of one hue and one shape: the first is light, with a hollow marker and a
//! dashed line, and the second is dark and solid. So neither colour vision nor colour printing is
//! needed to tell any two apart. The first six colours are Paul Tol's medium-contrast scheme.

use super::{Area, Drawn};
use plotters::prelude::*;
use std::f64::consts::TAU;

pub const INK: RGBColor = RGBColor(34, 34, 34);

const HUES: [[RGBColor; 2]; 5] = [
    [RGBColor(0x66, 0x99, 0xCC), RGBColor(0x00, 0x44, 0x88)],
    [RGBColor(0xEE, 0xCC, 0x66), RGBColor(0x99, 0x77, 0x00)],
    [RGBColor(0xEE, 0x99, 0xAA), RGBColor(0x99, 0x44, 0x55)],
    [RGBColor(0xBB, 0xBB, 0xBB), RGBColor(0x33, 0x33, 0x33)],
    [RGBColor(0x88, 0xCC, 0xBB), RGBColor(0x11, 0x66, 0x55)],
];

/// Regular polygons: corners, the first one's part of a turn from the top, and the radius. There
/// is one more than there are hues, so that later series still differ.
const SHAPES: [(u32, f64, f64); 6] =
    [(0, 0.0, 4.0), (4, 0.125, 5.0), (3, 0.0, 5.4), (4, 0.0, 5.0), (3, 0.5, 5.4), (3, 0.25, 5.4)];

/// The look of the series with this number.
#[derive(Clone, Copy)]
pub struct Style(pub usize);

impl Style {
    pub fn colour(self) -> RGBColor {
        HUES[self.0 / 2 % HUES.len()][self.0 % 2]
    }

    pub fn dark(self) -> RGBColor {
        Self(self.0 | 1).colour()
    }

    pub fn is_light(self) -> bool {
        self.0.is_multiple_of(2)
    }

    pub fn mark(self, area: &Area, (x, y): (i32, i32)) -> Drawn {
        let (corners, turn, radius) = SHAPES[self.0 / 2 % SHAPES.len()];
        let fill = if self.is_light() { WHITE } else { self.dark() };
        if corners == 0 {
            area.draw(&Circle::new((x, y), radius, fill.filled()))?;
            return area.draw(&Circle::new((x, y), radius, self.dark()));
        }
        let corner = |corner: u32| {
            let (sin, cos) = (TAU * (turn + f64::from(corner) / f64::from(corners))).sin_cos();
            (x + (radius * sin).round() as i32, y - (radius * cos).round() as i32)
        };
        let outline = Vec::from_iter((0..=corners).map(corner));
        area.draw(&Polygon::new(outline.clone(), fill))?;
        area.draw(&PathElement::new(outline, self.dark()))
    }

    pub fn line(self, area: &Area, points: Vec<(i32, i32)>) -> Drawn {
        let stroke = self.colour().stroke_width(2);
        match self.is_light() {
            true => area.draw(&plotters::element::DashedPathElement::new(points, 7, 4, stroke)),
            false => area.draw(&PathElement::new(points, stroke)),
        }
    }
}

/// The fill of a part of a stack: from dark to light, in a hue that no series has.
pub fn shade(part: usize, parts: usize) -> RGBColor {
    let lightness = part as f64 / (parts.max(2) - 1) as f64;
    let blend = |dark: f64, light: f64| (dark + (light - dark) * lightness) as u8;
    RGBColor(blend(38.0, 246.0), blend(56.0, 248.0), blend(62.0, 246.0))
}

/// A filled rectangle with an edge, so that a light one shows on white.
pub fn block(area: &Area, corners: [(i32, i32); 2], fill: RGBColor, edge: RGBColor) -> Drawn {
    area.draw(&Rectangle::new(corners, fill.filled()))?;
    area.draw(&Rectangle::new(corners, edge))
}
