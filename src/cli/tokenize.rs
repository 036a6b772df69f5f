//! `tenon tokenize` and `tenon detokenize`.

use std::io::{self, BufWriter, Read, Write};
use std::process::ExitCode;

use anyhow::Context;

use super::load::ModelFlags;
use super::{console, input};
use crate::error::ErrorKind;
use crate::text::Tokenizer;

const MAX_INPUT_BYTES: u64 = 1 << 30;

const EXAMPLES: &str = "\
Examples:
  tenon tokenize model.gguf < notes.txt | jq length
  echo '[19556, 905]' | tenon detokenize model.gguf";

#[derive(clap::Args)]
#[command(before_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    model: ModelFlags,
}

/// The round trip is exact, so line ends and a byte order mark are text like any other.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let tokenizer = Tokenizer::load(&args.model.resolve_tokenizer()?)?;
    let text = String::from_utf8(read_stdin()?).map_err(|error| {
        ErrorKind::InvalidInput.because(format!(
            "stdin is not UTF-8 text at byte {}; save it with the UTF-8 encoding",
            error.utf8_error().valid_up_to()
        ))
    })?;
    let tokens = tokenizer.encode_with_control(&text)?;
    let mut stdout = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    serde_json::to_writer(&mut stdout, &tokens).map_err(io::Error::from)?;
    writeln!(stdout)?;
    stdout.flush()?;
    Ok(ExitCode::SUCCESS)
}

pub fn run_reverse(args: Args) -> anyhow::Result<ExitCode> {
    let tokenizer = Tokenizer::load(&args.model.resolve_tokenizer()?)?;
    let tokens: Vec<u32> = serde_json::from_str(&encoding_rs::UTF_8.decode(&read_stdin()?).0)
        .map_err(|error| {
            ErrorKind::InvalidInput
                .because(format!("stdin is not a JSON array of token ids: {error}"))
        })?;
    console::write(tokenizer.decode(&tokens)?)?;
    Ok(ExitCode::SUCCESS)
}

fn read_stdin() -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input::announce("-".as_ref());
    io::stdin()
        .take(MAX_INPUT_BYTES + 1)
        .read_to_end(&mut bytes)
        .context("cannot read stdin")?;
    if bytes.len() as u64 > MAX_INPUT_BYTES {
        return Err(ErrorKind::InvalidInput
            .because("stdin is past the limit of 1 GiB; split it")
            .into());
    }
    Ok(bytes)
}
