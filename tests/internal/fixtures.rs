//! The tiny checkpoints and their reference logits, for any back end's tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::backend::{Backend, PAGE_TOKENS, Program, ReadRequest, ReadResult, Span, Step};
use crate::error::Result;
use crate::weights::Checkpoint;
use crate::{model, source};
use safetensors::SafeTensors;
use tempfile::TempDir;

/// The models that every native path runs; each is a folder and a GGUF.
const EVERYWHERE: [&str; 12] = [
    "llama",
    "llama3",
    "mistral",
    "qwen2",
    "qwen2-yarn",
    "qwen3",
    "qwen3-moe",
    "qwen35",
    "qwen35-moe",
    "gemma3",
    "phi3",
    "glm4",
];
/// Those that need more than the GPU kernels have.
const CPU_ONLY: [&str; 6] = [
    "gemma2",
    "olmo2",
    "phi2",
    "phi2-head80",
    "starcoder2",
    "starcoder2-untied",
];

fn in_both_containers(name: &str) -> [String; 2] {
    [name.to_owned(), format!("{name}.gguf")]
}

pub fn for_gpus() -> impl Iterator<Item = String> {
    EVERYWHERE.into_iter().flat_map(in_both_containers)
}

pub fn cpu_only() -> impl Iterator<Item = String> {
    CPU_ONLY.into_iter().flat_map(in_both_containers)
}

pub fn native() -> impl Iterator<Item = String> {
    for_gpus().chain(cpu_only())
}

/// Relative to the repository's root, where cargo runs tests, so a copied test binary works too.
pub fn path(name: &str) -> PathBuf {
    std::path::absolute(Path::new("tests/fixtures").join(name)).unwrap()
}

pub fn open_path(path: &Path) -> Result<Checkpoint> {
    Checkpoint::open(&source::local(path)?)
}

pub fn open(name: &str) -> Checkpoint {
    open_path(&path(name)).unwrap()
}

pub fn program_of(checkpoint: &Checkpoint) -> Result<Arc<Program>> {
    Ok(model::program(&checkpoint.header.spec, checkpoint)?.into())
}

pub fn program(name: &str) -> Arc<Program> {
    program_of(&open(name)).unwrap()
}

/// Everything short of running the model.
pub fn load(model: &Path) -> Result<()> {
    let program = program_of(&open_path(model)?)?;
    let [rows, columns] = program.embedding.shape();
    let mut row = vec![0.0; columns];
    Ok(program.embedding.read_row(rows - 1, &mut row)?)
}

/// A fixture that a test may change.
pub struct Copy {
    _folder: TempDir,
    pub model: PathBuf,
}

impl Copy {
    pub fn of(name: &str) -> Self {
        let folder = TempDir::new().unwrap();
        for file in files_in(&path(name)) {
            let copy = folder.path().join(file.strip_prefix(path("")).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(file, copy).unwrap();
        }
        Self {
            model: folder.path().join(name),
            _folder: folder,
        }
    }

    pub fn files(&self) -> Vec<PathBuf> {
        files_in(&self.model)
    }

    /// Removes the files whose names start with one of `prefixes`.
    pub fn without(self, prefixes: &[&str]) -> Self {
        for file in self.files() {
            let name = file.file_name().unwrap().to_str().unwrap();
            if prefixes.iter().any(|prefix| name.starts_with(prefix)) {
                fs::remove_file(file).unwrap();
            }
        }
        self
    }
}

/// Sorted, at any depth.
fn files_in(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else {
        return vec![path.to_owned()];
    };
    let mut files = Vec::from_iter(entries.flat_map(|entry| files_in(&entry.unwrap().path())));
    files.sort();
    files
}

/// Runs one sequence from position 0, `chunk` tokens a step, and gives the logits at `positions`.
pub fn logits(
    backend: &mut dyn Backend,
    tokens: &[u32],
    positions: &[usize],
    chunk: usize,
) -> Vec<Vec<f32>> {
    let mut rows = Vec::new();
    let long_rope = (backend.capabilities().long_rope_past).is_some_and(|past| tokens.len() > past);
    for (start, tokens) in (0..).step_by(chunk).zip(tokens.chunks(chunk)) {
        let end = start + tokens.len();
        let reads: Vec<_> = (0..tokens.len())
            .filter(|index| positions.contains(&(start + index)))
            .collect();
        let requests = vec![ReadRequest::Logits; reads.len()];
        let pages = (0..end.div_ceil(PAGE_TOKENS) as u32).collect();
        let span = Span {
            tokens: tokens.to_vec(),
            start,
            pages,
            state: 0,
            reads,
            long_rope,
        };
        backend.forward(&Step { spans: vec![span] }).unwrap();
        for pick in backend.sample(&requests).unwrap() {
            let ReadResult::Logits(row) = pick else {
                panic!("asked for logits, got {pick:?}")
            };
            rows.push(row);
        }
    }
    assert_eq!(rows.len(), positions.len());
    rows
}

/// The 4-byte values of one tensor in a safetensors file.
pub fn values<T: bytemuck::Pod>(file: &[u8], name: &str) -> Vec<T> {
    bytemuck::pod_collect_to_vec(
        SafeTensors::deserialize(file)
            .unwrap()
            .tensor(name)
            .unwrap()
            .data(),
    )
}

/// What an outside library computed for one fixture.
pub struct Reference {
    pub tokens: Vec<u32>,
    pub positions: Vec<usize>,
    /// The rows of `positions`, one after the other.
    pub logits: Vec<f32>,
}

impl Reference {
    /// It lies in `logits`, beside the model.
    pub fn file(model: &Path) -> Vec<u8> {
        let folder = model.with_file_name("logits");
        fs::read(
            folder
                .join(model.file_stem().unwrap())
                .with_extension("safetensors"),
        )
        .unwrap()
    }

    pub fn of(model: &Path) -> Self {
        let file = Self::file(model);
        let positions = values::<u32>(&file, "positions")
            .into_iter()
            .map(|position| position as usize);
        Self {
            tokens: values(&file, "tokens"),
            positions: positions.collect(),
            logits: values(&file, "logits"),
        }
    }

    /// Without the tokens past `length`.
    pub fn cut_to(mut self, length: usize) -> Self {
        let vocabulary = self.logits.len() / self.positions.len();
        self.tokens.truncate(length);
        self.positions.retain(|&position| position < length);
        self.logits.truncate(self.positions.len() * vocabulary);
        self
    }

    /// The largest difference of any logit, NaN if there is one.
    pub fn error(&self, backend: &mut dyn Backend, chunk: usize) -> f32 {
        let found = logits(backend, &self.tokens, &self.positions, chunk).concat();
        assert_eq!(found.len(), self.logits.len());
        let errors = found
            .iter()
            .zip(&self.logits)
            .map(|(found, expected)| (found - expected).abs());
        errors.max_by(f32::total_cmp).unwrap()
    }

    /// Holds a back end to these logits: in one step, in uneven steps, and token by token.
    pub fn assert_matched(&self, name: &str, backend: &mut dyn Backend, tolerance: f32) {
        let errors = [self.tokens.len(), 13, 1].map(|chunk| self.error(backend, chunk));
        eprintln!("{name}: logits differ by {errors:?}");
        assert!(
            errors.iter().all(|&error| error < tolerance),
            "{name}: logits differ by {errors:?}"
        );
    }
}

pub fn assert_matches_reference(name: &str, backend: &mut dyn Backend, tolerance: f32) {
    Reference::of(&path(name)).assert_matched(name, backend, tolerance);
}
