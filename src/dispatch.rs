//! Which path runs a request. Pure: no I/O and no device probe, so that a plan or a refusal is the
//! same on every host.

use std::fmt;

use serde::Serialize;

use crate::constraint::Needs;
use crate::error::{ErrorKind, RefusalKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Path {
    Cpu,
    Cuda,
    Wgpu,
    Metal,
    Candle,
    /// Only a Laya model takes it, and takes no other, so there is nothing to ask for.
    #[value(skip)]
    Laya,
}

impl Path {
    pub fn is_gpu(self) -> bool {
        matches!(self, Self::Cuda | Self::Wgpu | Self::Metal)
    }

    /// Whether it runs candle's models, whose one sequence can only grow.
    pub fn is_candle(self) -> bool {
        matches!(self, Self::Candle | Self::Metal)
    }

    /// Refuses a constraint that this path cannot keep.
    pub fn admit(self, needs: &Needs) -> Result<()> {
        let (fault, remedy) = match &needs.rewind {
            _ if self == Self::Laya && needs.closed_set.is_none() => (
                "scores options and does not generate, so it needs --choice or a schema that is \
                 an enum of plain values"
                    .to_owned(),
                "--choice or an enum, or a model that generates",
            ),
            Some(reason) if self.is_candle() => (
                format!(
                    "cannot fork or rewind a sequence, and this constraint needs that: {reason}"
                ),
                "--backend cpu, with a model that it runs",
            ),
            _ => return Ok(()),
        };
        let mut refusal =
            RefusalKind::SchemaUnsupportedPath.because(format!("the {self} path {fault}"));
        refusal.path = Some(self.to_string());
        refusal.removed_by = Some(remedy.to_owned());
        Err(refusal.into())
    }
}

impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The optional paths of a build.
#[derive(Clone, Copy, Debug)]
pub struct Features {
    pub cuda: bool,
    pub wgpu: bool,
    pub metal: bool,
}

impl Features {
    pub const BUILT: Self = Self {
        cuda: cfg!(feature = "cuda"),
        wgpu: cfg!(feature = "wgpu"),
        metal: cfg!(all(feature = "metal", target_os = "macos")),
    };

    fn has(self, path: Path) -> bool {
        match path {
            Path::Cpu | Path::Candle | Path::Laya => true,
            Path::Cuda => self.cuda,
            Path::Wgpu => self.wgpu,
            Path::Metal => self.metal,
        }
    }
}

/// Where the user wants the work done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wish {
    Any,
    NoGpu,
    Gpu,
    Path(Path),
}

/// Why each family of paths cannot run a model, if it cannot.
#[derive(Clone, Debug, Default)]
pub struct Obstacles {
    pub cpu: Option<String>,
    /// For `cuda` and `wgpu`, which run nothing that `cpu` does not.
    pub gpu: Option<String>,
    /// For `candle` and `metal`.
    pub candle: Option<String>,
    /// The `laya` path runs nothing else.
    pub is_laya: bool,
}

impl Obstacles {
    pub fn of_laya() -> Self {
        let obstacle = Some("it is a Laya model, which only the laya path runs".to_owned());
        Self {
            cpu: obstacle.clone(),
            gpu: obstacle.clone(),
            candle: obstacle,
            is_laya: true,
        }
    }

    fn on(&self, path: Path) -> Option<&str> {
        if path == Path::Laya {
            (!self.is_laya).then_some("it is not a Laya model")
        } else if path.is_candle() {
            self.candle.as_deref()
        } else if path.is_gpu() {
            self.gpu.as_deref()
        } else {
            self.cpu.as_deref()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    pub path: Path,
    /// For a GPU path, the CPU path that checks it and, unless it is demanded, stands in for it.
    pub reference: Option<Path>,
    pub gpu_demanded: bool,
}

impl Plan {
    pub fn gpu_attempted(&self) -> bool {
        self.path.is_gpu()
    }
}

/// The built paths that `wish` allows, best first. Never empty.
pub fn candidates(features: Features, wish: Wish) -> Result<Vec<Path>> {
    let mut paths = match wish {
        Wish::Any => vec![Path::Cuda, Path::Metal, Path::Cpu, Path::Candle, Path::Laya],
        Wish::NoGpu => vec![Path::Cpu, Path::Candle, Path::Laya],
        Wish::Gpu => vec![Path::Cuda, Path::Metal, Path::Wgpu],
        Wish::Path(path) => vec![path],
    };
    paths.retain(|&path| features.has(path));
    match wish {
        _ if !paths.is_empty() => Ok(paths),
        Wish::Path(path) => Err(ErrorKind::ValidationFailed.because(format!(
            "feature not enabled: this build has no {path} path; build with `--features {path}`{}, \
             or leave --backend out",
            if path == Path::Metal { " on macOS" } else { "" }
        ))),
        _ => Err(ErrorKind::FeatureDisabled.because(
            "feature not enabled: this build has no GPU path; build with `--features cuda`, \
             `wgpu` or `metal`, or leave --gpu and --device out",
        )),
    }
}

pub fn dispatch(features: Features, wish: Wish, model: &Obstacles, needs: &Needs) -> Result<Plan> {
    let candidates = candidates(features, wish)?;
    let mut runners = (candidates.iter().copied()).filter(|&path| model.on(path).is_none());
    let Some(first) = runners.clone().next() else {
        return Err(ErrorKind::NotImplemented.because(cannot_run(candidates[0], model)));
    };
    let path = runners.find(|path| path.admit(needs).is_ok());
    let path = path.unwrap_or(first);
    path.admit(needs)?;
    Ok(Plan {
        path,
        reference: match path {
            Path::Cuda | Path::Wgpu => Some(Path::Cpu),
            Path::Metal => Some(Path::Candle),
            Path::Cpu | Path::Candle | Path::Laya => None,
        },
        gpu_demanded: path.is_gpu() && wish != Wish::Any,
    })
}

fn cannot_run(path: Path, model: &Obstacles) -> String {
    let advice = match path {
        _ if model.is_laya => "; leave --backend, --gpu and --device out",
        Path::Metal if model.gpu.is_none() => "; on a Mac, --backend wgpu runs it on the GPU",
        _ if model.cpu.is_none() => "; --backend cpu runs it",
        _ if model.candle.is_none() => "; --backend candle runs it",
        _ => "",
    };
    let obstacle = model.on(path).unwrap_or_default();
    format!("the {path} path cannot run this model: {obstacle}{advice}")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A row gives the wish, the paths that run the model (all native ones, plain `cpu`, candle,
    /// laya), whether the constraint is a choice, which rewinds, and the result for each build of
    /// `BUILDS`: a path or an exit code.
    const BUILDS: [&str; 8] = ["", "c", "w", "m", "cw", "cm", "wm", "cwm"];
    const TABLE: &str = "
        any     nc  -  cpu     cuda    cpu     metal   cuda    cuda    metal   cuda
        any     nc  r  cpu     cuda    cpu     cpu     cuda    cuda    cpu     cuda
        any     n   -  cpu     cuda    cpu     cpu     cuda    cuda    cpu     cuda
        any     n   r  cpu     cuda    cpu     cpu     cuda    cuda    cpu     cuda
        any     pc  -  cpu     cpu     cpu     metal   cpu     metal   metal   metal
        any     pc  r  cpu     cpu     cpu     cpu     cpu     cpu     cpu     cpu
        any     p   *  cpu     cpu     cpu     cpu     cpu     cpu     cpu     cpu
        any     c   -  candle  candle  candle  metal   candle  metal   metal   metal
        any     c   r  15candle 15candle 15candle 15metal 15candle 15metal 15metal 15metal
        any     l   -  15laya  15laya  15laya  15laya  15laya  15laya  15laya  15laya
        any     l   r  laya    laya    laya    laya    laya    laya    laya    laya
        any     -   *  12      12      12      12      12      12      12      12
        no-gpu  nc  *  cpu     cpu     cpu     cpu     cpu     cpu     cpu     cpu
        no-gpu  n,p,pc *  cpu     cpu     cpu     cpu     cpu     cpu     cpu     cpu
        no-gpu  c   -  candle  candle  candle  candle  candle  candle  candle  candle
        no-gpu  c   r  15candle 15candle 15candle 15candle 15candle 15candle 15candle 15candle
        no-gpu  l   -  15laya  15laya  15laya  15laya  15laya  15laya  15laya  15laya
        no-gpu  l   r  laya    laya    laya    laya    laya    laya    laya    laya
        no-gpu  -   *  12      12      12      12      12      12      12      12
        gpu     nc  -  9       cuda    wgpu    metal   cuda    cuda    metal   cuda
        gpu     nc  r  9       cuda    wgpu    15metal cuda    cuda    wgpu    cuda
        gpu     n   *  9       cuda    wgpu    12      cuda    cuda    wgpu    cuda
        gpu     c,pc -  9       12      12      metal   12      metal   metal   metal
        gpu     c,pc r  9       12      12      15metal 12      15metal 15metal 15metal
        gpu     p,l,- *  9       12      12      12      12      12      12      12
        cpu     nc,n,pc,p *  cpu    cpu     cpu     cpu     cpu     cpu     cpu     cpu
        cpu     c,l,- *  12     12      12      12      12      12      12      12
        cuda    nc,n *  5      cuda    5       5       cuda    cuda    5       cuda
        cuda    pc,p,c,l,- *  5      12      5       5       12      12      5       12
        wgpu    nc,n *  5      5       wgpu    5       wgpu    5       wgpu    wgpu
        wgpu    pc,p,c,l,- *  5      5       12      5       12      5       12      12
        metal   nc,pc,c -  5      5       5       metal   5       metal   metal   metal
        metal   nc,pc,c r  5      5       5       15metal 5       15metal 15metal 15metal
        metal   n,p,l,- *  5      5       5       12      5       12      12      12
        candle  nc,pc,c -  candle candle  candle  candle  candle  candle  candle  candle
        candle  nc,pc,c r  15candle 15candle 15candle 15candle 15candle 15candle 15candle 15candle
        candle  n,p,l,- *  12     12      12      12      12      12      12      12";

    fn result(build: &str, wish: &str, runs: &str, rewinds: bool) -> String {
        let features = Features {
            cuda: build.contains('c'),
            wgpu: build.contains('w'),
            metal: build.contains('m'),
        };
        let wish = match wish {
            "any" => Wish::Any,
            "no-gpu" => Wish::NoGpu,
            "gpu" => Wish::Gpu,
            path => Wish::Path(clap::ValueEnum::from_str(path, false).unwrap()),
        };
        let obstacle = |family| (!runs.contains(family)).then(|| "an obstacle".to_owned());
        let model = Obstacles {
            cpu: obstacle('n').and(obstacle('p')),
            gpu: obstacle('n'),
            candle: obstacle('c'),
            is_laya: runs == "l",
        };
        let needs = Needs {
            rewind: rewinds.then(|| "a choice".to_owned()),
            closed_set: rewinds.then(|| vec!["an option".to_owned()]),
        };
        match dispatch(features, wish, &model, &needs) {
            Ok(plan) => {
                assert_eq!(plan.gpu_attempted(), plan.reference.is_some());
                assert_eq!(plan.gpu_demanded, plan.gpu_attempted() && wish != Wish::Any);
                assert!(plan.reference.is_none_or(|path| model.on(path).is_none()));
                plan.path.to_string()
            }
            Err(error) => {
                let path = error.refusal.and_then(|r| r.removed_by.and(r.path));
                format!("{}{}", error.kind.exit_code(), path.unwrap_or_default())
            }
        }
    }

    #[test]
    fn every_build_and_request_gets_its_plan_or_refusal() {
        let mut seen = std::collections::HashSet::new();
        for row in TABLE.trim().lines() {
            let cells: Vec<_> = row.split_whitespace().collect();
            for runs in cells[1].split(',') {
                for rewinds in [false, true] {
                    if cells[2] == if rewinds { "-" } else { "r" } {
                        continue;
                    }
                    let found = BUILDS.map(|build| result(build, cells[0], runs, rewinds));
                    assert_eq!(found[..], cells[3..], "{row}");
                    seen.insert((cells[0], runs, rewinds));
                }
            }
        }
        assert_eq!(seen.len(), 8 * 7 * 2, "every wish, model and constraint");
    }
}
