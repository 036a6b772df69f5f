//! A model's specification to the `Program` that back ends run.

mod features;
#[cfg(test)]
pub mod random;
pub mod rope;
mod transformer;

pub use features::features;
pub use transformer::program;
