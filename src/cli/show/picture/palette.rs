//! The picture's colours.

use crate::node::GpuIndex;

/// Programs that know no CSS show the light colours, which are attributes.
pub const STYLE: &str = "@media (prefers-color-scheme: dark) { \
    .placement { fill: #e4e9ec } .placement .paper { fill: #1b2226 } \
    .placement .panel { fill: #252e34 } .placement .card { fill: #1b2226 } \
    .placement .spare { fill: #39454c } .placement .faint { fill: #a3b1b9 } }";

pub const FAINT: &str = "#56666f";
/// What is not used.
pub const SPARE: &str = "#dde3e7";
/// Text on a GPU's colour, which is the same in both schemes.
pub const INK: &str = "#1c2529";
/// The core of a rank that has no GPU.
pub const NO_GPU: &str = "#f3e9c6";
/// Memory that others hold.
pub const TAKEN: &str = "#7d8c95";

/// Light enough for black text; neighbours in the list differ in hue and in lightness.
const COLOURS: [&str; 16] = [
    "#7fb8e6", "#f5b45c", "#7fd1ae", "#e79ac4", "#e3d95a", "#b3a0e0", "#f08e78", "#8fd6e2",
    "#b5cf6b", "#d9b99b", "#5fa8a0", "#f7c9d4", "#9aa5d1", "#d4a72c", "#c5e8b7", "#c987a8",
];

pub fn colour(gpu: GpuIndex) -> &'static str {
    COLOURS[gpu.0 % COLOURS.len()]
}
