//! tenon as a library: open a model by name, submit requests, read events, cancel.
//!
//! ```
//! use tenon::runtime::{Event, Message, Options, Request, Role, Runtime, Spec};
//!
//! # let name = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/qwen3.gguf");
//! let mut runtime = Runtime::open(name, Options::default())?;
//! runtime.submit(Request {
//!     messages: vec![Message::new(Role::User, "Is this spam? You won!")],
//!     constraint: Some(Spec::parse_schema(r#"{"enum": ["yes", "no"]}"#, None)?),
//!     ..Request::default()
//! })?;
//! while !runtime.is_idle() {
//!     for event in runtime.step()? {
//!         if let Event::Finished(report) = event {
//!             // Without an error, the value is complete and valid.
//!             assert_eq!(report.error, None);
//!             assert!(report.value.is_some_and(|it| it == "yes" || it == "no"));
//!         }
//!     }
//! }
//! # Ok::<(), tenon::runtime::Error>(())
//! ```

mod decoder;
mod dispatch;
mod examples;
pub(crate) mod fit;
pub(crate) mod laya;
pub(crate) mod model;
pub(crate) mod options;
mod plan;
mod prompter;
pub(crate) mod report;
mod session;
mod summary;

pub use dispatch::{BackendKind, DevicePreference};
pub use examples::{Example, Examples};
pub use options::{Options, RequestSettings, Wrapping};
#[cfg(test)]
pub(crate) use plan::PRECHECK;
pub(crate) use plan::{Expected, Plan, read_decoder, read_model, resolve};
pub(crate) use prompter::STOP_WITH_CONSTRAINT;
pub use report::{BackendReport, Determinism, Report, Shortened, Status};
pub(crate) use session::Loading;
pub use session::{Event, Request, Runtime};
pub(crate) use summary::Summary;

pub use crate::backend::{OpTiming, Sampling};
pub use crate::constraint::Spec;
pub use crate::engine::{EngineSettings, FinishReason, StepTrace, TokenEvent};
pub use crate::error::{Error, ErrorKind, Refusal, RefusalKind};
pub use crate::text::{Function, Message, Role, ToolCall};

/// A thread's result, or its panic.
pub(crate) fn join<T>(thread: std::thread::JoinHandle<T>) -> T {
    (thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
