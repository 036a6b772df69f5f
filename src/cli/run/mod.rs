//! `tenon run`.

mod batch;
mod flags;
mod invocation;
mod once;
mod outputs;
pub mod profile;
mod trace;

pub use flags::Args;

pub fn run(args: Args) -> anyhow::Result<std::process::ExitCode> {
    invocation::check_usage(&args)?;
    match &args.batch.batch_jsonl {
        Some(input) => batch::run(&args, input),
        None => once::run(&args),
    }
}
