//! Flags to requests; printing and progress. A file or folder per subcommand.

mod bench;
mod check;
mod completions;
mod console;
mod constraint_flags;

mod input;
mod inspect;
mod load;
mod pull;
mod run;
mod score;
mod tokenize;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  tenon run HuggingFaceTB/SmolLM2-360M-Instruct \"Ada, 36, lives in Turin.\" \\
    --json-schema @person.json
  tenon run model.gguf \"Is this spam? You won!\" --choice yes --choice no
  tenon run model.gguf --batch-jsonl in.jsonl --json-schema @schema.json --output out.jsonl";

/// Runs a local language model and returns output that fits a JSON Schema or grammar
#[derive(Parser)]
#[command(name = "tenon", version, before_help = EXAMPLES, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print nothing on stderr but errors
    #[arg(short, long, global = true)]
    quiet: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Generate, for one prompt or a batch
    Run(Box<run::Args>),
    /// Compile a constraint with no model, and test texts against it
    Check(check::Args),
    /// Measure how right the results of a batch are
    Score(score::Args),
    /// Describe a model: architecture, sizes, weight types, end tokens, template
    Inspect(inspect::Args),
    /// Turn the text on stdin into a JSON array of token ids
    Tokenize(tokenize::Args),
    /// Turn the JSON array of token ids on stdin into text
    Detokenize(tokenize::Args),
    /// Download a model and print its local path
    Pull(pull::Args),
    /// Measure prefill and decode rates, or perplexity
    Bench(bench::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    console::set_quiet(cli.quiet);
    let result = match cli.command {
        Command::Check(args) => check::run(args),
        Command::Score(args) => score::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Run(args) => run::run(*args),
        Command::Tokenize(args) => tokenize::run(args),
        Command::Detokenize(args) => tokenize::run_reverse(args),
        Command::Pull(args) => pull::run(args),
        Command::Completions(args) => completions::run(args),
    };
    result.unwrap_or_else(|error| console::fail(&error))
}
