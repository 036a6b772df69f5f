//! Lines in; results out, in order and safe from a crash.

mod dry_run;
mod examples;
mod feed;
pub mod fields;
mod journal;
mod key;
mod line;
pub mod lines;
mod options;
mod records;
mod report;
mod results;
mod run;
pub mod score;
mod settings;
mod template;
mod todo;
mod window;
mod writer;

pub use dry_run::dry_run;
pub use examples::read_examples;
pub use line::Reader;
pub use options::{Options, Shard};
pub use report::LineReport;
pub use results::side_files;
pub use run::Batch;
pub use template::Template;
pub use writer::{Observer, Totals};
