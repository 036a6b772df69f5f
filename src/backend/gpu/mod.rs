//! What the GPU back ends share, none of which touches a device: weight layouts, the lowering of a
//! program, the tables that describe a step and its draws, and the cases that hold a device to the
//! CPU's results.

#[cfg(test)]
pub mod cases;
pub mod draws;
mod facts;
pub mod layout;
pub mod model;
pub mod pack;
pub mod tables;
#[cfg(test)]
pub mod trials;
pub mod walk;

/// "No such index" in a table that a kernel reads.
pub const NONE: u32 = u32::MAX;
