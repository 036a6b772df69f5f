//! `tenon completions`.

use std::process::ExitCode;

use clap::CommandFactory;

use super::{Cli, console};

#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // The generator panics on a write error, so it gets a buffer.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "tenon", &mut script);
    console::write(script)?;
    Ok(ExitCode::SUCCESS)
}
