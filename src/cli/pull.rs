//! `tenon pull`.

use std::process::ExitCode;

use super::console;
use super::load::ModelFlags;

const EXAMPLES: &str = "\
Examples:
  tenon pull HuggingFaceTB/SmolLM2-360M-Instruct
  tenon pull Qwen/Qwen3-0.6B-GGUF:Q8_0";

#[derive(clap::Args)]
#[command(before_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    model: ModelFlags,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    console::print(args.model.resolve()?.path.display())?;
    Ok(ExitCode::SUCCESS)
}
