//! A model's name to its files, and a path to its back end.

use std::sync::Arc;

use clap::{ValueHint, value_parser};
use indicatif::ProgressBar;

use super::console;
use crate::backend::{Backend, cpu};
use crate::dispatch::{Obstacles, Path, Wish};
use crate::error::{ErrorKind, Result};
use crate::model::{self, candle};
use crate::source::{self, ModelFiles, Progress};
use crate::weights::{Checkpoint, PRECHECK};

#[derive(clap::Args, Clone)]
pub struct ModelFlags {
    /// A file or folder, org/repo[@REVISION][:QUANT], hf://org/repo[/file], a URL or ollama://name
    #[arg(value_name = "MODEL", value_hint = ValueHint::AnyPath)]
    pub name: String,
    /// Use only local and cached models
    #[arg(long)]
    pub offline: bool,
}

impl ModelFlags {
    /// For reports and messages, which must hold no password.
    pub fn shown(&self) -> String {
        source::shown_name(&self.name)
    }

    /// Finds the model's files, with a bar for each one that must be downloaded.
    pub fn resolve(&self) -> Result<ModelFiles> {
        source::resolve_checked(&self.name, self.offline, PRECHECK, &mut download_bars())
    }

    /// As `resolve`, but leaves out weights that the tokenizer does not need.
    pub fn resolve_tokenizer(&self) -> Result<ModelFiles> {
        source::resolve_tokenizer(&self.name, self.offline, &mut download_bars())
    }
}

fn download_bars() -> impl FnMut(Progress) {
    let mut current: Option<(String, ProgressBar)> = None;
    move |progress| match progress {
        Progress::Download { file, bytes, total } => {
            current.take_if(|(name, _)| name != file);
            let (_, bar) = current.get_or_insert_with(|| {
                console::notice(format_args!("downloading {file}"));
                let bar = console::download_bar(file, total);
                (file.to_owned(), bar.with_position(bytes))
            });
            bar.set_position(bytes);
        }
        Progress::Retry { cause, pause } => {
            current = None;
            let seconds = pause.as_secs();
            console::notice(format_args!(
                "warning: {cause}; trying again in {seconds} s"
            ));
        }
    }
}

#[derive(clap::Args, Clone)]
pub struct DeviceFlags {
    /// Run on this path, or refuse
    #[arg(long, value_name = "PATH", value_enum)]
    pub backend: Option<Path>,
    /// Demand a GPU: exit 14 instead of falling back to the CPU
    #[arg(long)]
    pub gpu: bool,
    /// Never load a GPU driver
    #[arg(long, visible_alias = "cpu", conflicts_with_all = ["gpu", "device"])]
    pub no_gpu: bool,
    /// Demand the GPU with this index, or with this in its name
    #[arg(long, value_name = "N|NAME")]
    pub device: Option<String>,
    /// CPU threads [default: the usable cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=4096))]
    pub threads: Option<u16>,
}

impl DeviceFlags {
    pub fn threads(&self) -> usize {
        (self.threads).map_or_else(cpu::usable_threads, usize::from)
    }

    pub fn wish(&self) -> anyhow::Result<Wish> {
        let demand = match (self.gpu, &self.device) {
            (true, _) => Some("--gpu"),
            (_, Some(_)) => Some("--device"),
            _ => None,
        };
        let conflict = |path: Path, flag: &str| {
            console::usage(format!("--backend {path} cannot be used with {flag}"))
        };
        match (self.backend, demand) {
            (Some(path), _) if path.is_gpu() && self.no_gpu => Err(conflict(path, "--no-gpu")),
            (Some(path), Some(flag)) if !path.is_gpu() => Err(conflict(path, flag)),
            (Some(path), _) => Ok(Wish::Path(path)),
            (None, Some(_)) => Ok(Wish::Gpu),
            (None, None) if self.no_gpu => Ok(Wish::NoGpu),
            (None, None) => Ok(Wish::Any),
        }
    }
}

/// A model whose header has been read, and whose weights are mapped but untouched.
pub struct Model {
    pub files: ModelFiles,
    pub checkpoint: Checkpoint,
}

impl Model {
    pub fn read(files: ModelFiles) -> Result<Self> {
        let checkpoint = Checkpoint::open(&files)?;
        Ok(Self { files, checkpoint })
    }

    pub fn obstacles(&self) -> Obstacles {
        Obstacles {
            cpu: model::supports(&self.checkpoint.header).err(),
            gpu: model::gpus_support(&self.checkpoint.header).err(),
            candle: candle::supports(&self.checkpoint.header).err(),
            is_laya: false,
        }
    }

    /// The back end of a path that dispatch chose, for sequences of up to `context` positions.
    pub fn open(
        &self,
        path: Path,
        flags: &DeviceFlags,
        context: usize,
    ) -> Result<Box<dyn Backend>> {
        let checkpoint = &self.checkpoint;
        let program = || model::program(&checkpoint.header, checkpoint).map(Arc::new);
        let device = flags.device.as_deref();
        let candle = |device| candle::load(checkpoint, device, context, flags.threads());
        Ok(match path {
            Path::Cpu => Box::new(cpu::Cpu::new(program()?, flags.threads())?),
            Path::Candle => candle(candle::Device::Cpu)?,
            Path::Metal => {
                let index = device.map_or(Ok(0), str::parse).map_err(|_| {
                    ErrorKind::BackendUnavailable.because("on metal, --device takes an index")
                })?;
                candle(candle::Device::Metal(index))?
            }
            #[cfg(feature = "cuda")]
            Path::Cuda => Box::new(crate::backend::cuda::Cuda::new(program()?, device)?),
            #[cfg(feature = "wgpu")]
            Path::Wgpu => Box::new(crate::backend::wgpu::Wgpu::new(program()?, device)?),
            _ => Err(ErrorKind::FeatureDisabled.because(format!("this build has no {path} path")))?,
        })
    }
}
