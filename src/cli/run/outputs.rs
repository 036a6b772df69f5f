//! Refuses an output file that is also one of the run's inputs or outputs, by any name or link.

use std::io;
use std::path::{Path, PathBuf};

use same_file::Handle;

use super::flags::Args;
use crate::batch::side_files;
use crate::error::{ErrorKind, Result};
use crate::runtime::model::Compiled;
use crate::source::ModelFiles;
use crate::text::file::is_stdin;

#[derive(PartialEq)]
enum Identity {
    File(Handle),
    /// Of a file that is yet to be made.
    Path(PathBuf),
}

impl Identity {
    /// `None` for a pipe or a device, where writing destroys nothing.
    fn of(path: &Path) -> Option<Self> {
        if path.exists() {
            return Self::of_open(path.is_file().then(|| Handle::from_path(path))?);
        }
        let path = std::path::absolute(path).ok()?;
        let folder = path.parent()?.canonicalize().ok()?;
        Some(Self::Path(folder.join(path.file_name()?)))
    }

    fn of_open(handle: io::Result<Handle>) -> Option<Self> {
        let is_file = |handle: &Handle| handle.as_file().metadata().is_ok_and(|it| it.is_file());
        handle.ok().filter(is_file).map(Self::File)
    }
}

pub fn check(args: &Args, model: &ModelFiles, compiled: Option<&Compiled>) -> Result<()> {
    let named =
        |flag: &str, path: &Path| (format!("{flag} {}", path.display()), Identity::of(path));
    let mut outputs = Vec::new();
    if let Some(output) = &args.batch.output {
        outputs.push(named("--output", output));
        outputs.extend(side_files(output).map(|path| named("the side file", &path)));
    } else if args.batch.batch_jsonl.is_some() {
        outputs.push(("stdout".to_owned(), Identity::of_open(Handle::stdout())));
    }
    let trace = args.diagnosis.trace_output.as_ref();
    outputs.extend(trace.map(|path| named("--trace-output", path)));
    if outputs.is_empty() {
        return Ok(());
    }

    let texts = [&args.prompt.system, &args.batch.template];
    let values = texts.into_iter().flatten().chain(args.constraint.values());
    let referenced = compiled.iter().flat_map(|it| it.constraint.referenced());
    let paths = (values.filter_map(|value| Some(value.strip_prefix('@')?.into())))
        .chain(args.prompt.input.clone())
        .chain(args.prompt.examples.clone())
        .chain(args.batch.batch_jsonl.clone())
        .chain(args.prompt.is_absent().then(|| "-".into()))
        .chain(referenced.map(|(path, _)| path.clone()))
        .chain(model.all());
    let mut taken = Vec::from_iter(paths.map(|path: PathBuf| match is_stdin(&path) {
        true => ("stdin".to_owned(), Identity::of_open(Handle::stdin())),
        false => named("the input", &path),
    }));
    for (name, identity) in outputs {
        if let Some((other, _)) = (taken.iter()).find(|it| it.1.is_some() && it.1 == identity) {
            return Err(ErrorKind::InvalidInput.because(format!(
                "{name} is the same file as {other}, and would destroy it; name another file"
            )));
        }
        taken.push((name, identity));
    }
    Ok(())
}
