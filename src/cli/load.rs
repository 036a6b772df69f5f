//! The flags that name a model and a device.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ValueHint, value_parser};
use indicatif::ProgressBar;

use super::console;
use crate::error::Result;
use crate::runtime::{self, BackendKind, DevicePreference, Options};
use crate::source::{self, ModelFiles, Progress};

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
        self.resolve_with(self.offline)
    }

    pub fn resolve_with(&self, offline: bool) -> Result<ModelFiles> {
        runtime::resolve(&self.name, offline, &mut download_bars())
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
    #[arg(long, value_name = "PATH", value_parser = backends())]
    pub backend: Option<BackendKind>,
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

fn backends() -> impl TypedValueParser<Value = BackendKind> {
    PossibleValuesParser::new(BackendKind::ALL.map(BackendKind::name)).try_map(|name| {
        let mut all = BackendKind::ALL.into_iter();
        all.find(|it| it.name() == name).ok_or("no such path")
    })
}

impl DeviceFlags {
    pub fn options(&self) -> anyhow::Result<Options> {
        Ok(Options {
            preference: self.preference()?,
            device: self.device.clone(),
            threads: self.threads.map(usize::from),
            ..Options::default()
        })
    }

    fn preference(&self) -> anyhow::Result<DevicePreference> {
        let demand = match (self.gpu, &self.device) {
            (true, _) => Some("--gpu"),
            (_, Some(_)) => Some("--device"),
            _ => None,
        };
        let conflict = |path: BackendKind, flag: &str| {
            console::usage(format!("--backend {path} cannot be used with {flag}"))
        };
        match (self.backend, demand) {
            (Some(path), _) if path.is_gpu() && self.no_gpu => Err(conflict(path, "--no-gpu")),
            (Some(path), Some(flag)) if !path.is_gpu() => Err(conflict(path, flag)),
            (Some(path), _) => Ok(DevicePreference::Backend(path)),
            (None, Some(_)) => Ok(DevicePreference::Gpu),
            (None, None) if self.no_gpu => Ok(DevicePreference::NoGpu),
            (None, None) => Ok(DevicePreference::Any),
        }
    }
}

/// candle takes its thread count from the environment alone, which only a program may set.
pub fn size_candle_pools(backend: BackendKind, options: &Options) {
    if backend.is_candle() {
        // SAFETY: no model is loading yet, so no other thread reads the environment.
        unsafe { std::env::set_var("RAYON_NUM_THREADS", options.threads().to_string()) };
    }
}
