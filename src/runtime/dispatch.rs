//! Which path runs a request. Pure: no I/O and no device probe, so that a plan or a refusal is the
//! same on every host.

use std::fmt;

use serde::Serialize;

use crate::constraint::Needs;
use crate::error::{Error, ErrorKind, RefusalKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendKind {
    Cpu,
    Cuda,
    Wgpu,
    Metal,
    Candle,
    /// Its model takes no other, and is placed by its own rules.
    Laya,
}

impl BackendKind {
    /// Those that can be asked for.
    pub const ALL: [Self; 5] = [Self::Cpu, Self::Cuda, Self::Wgpu, Self::Metal, Self::Candle];

    pub fn name(self) -> &'static str {
        ["cpu", "cuda", "wgpu", "metal", "candle", "laya"][self as usize]
    }

    pub fn is_gpu(self) -> bool {
        matches!(self, Self::Cuda | Self::Wgpu | Self::Metal)
    }

    /// Whether it runs candle's models, whose one sequence can only grow.
    pub fn is_candle(self) -> bool {
        matches!(self, Self::Candle | Self::Metal)
    }

    /// Refuses a constraint that this path cannot keep.
    pub(super) fn admit(self, needs: &Needs) -> Result<()> {
        match &needs.rewind {
            Some(reason) if self.is_candle() => Err(self.refuse(
                &format!(
                    "cannot fork or rewind a sequence, and this constraint needs that: {reason}"
                ),
                "--backend cpu, with a model that it runs",
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn refuse(self, fault: &str, remedy: &str) -> Error {
        let mut refusal =
            RefusalKind::SchemaUnsupportedPath.because(format!("the {self} path {fault}"));
        refusal.path = Some(self.to_string());
        refusal.removed_by = Some(remedy.to_owned());
        refusal.into()
    }

    pub(super) fn cannot_run(self, obstacle: &str, advice: &str) -> Error {
        ErrorKind::NotImplemented.because(format!(
            "the {self} path cannot run this model: {obstacle}{advice}"
        ))
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// The optional paths of a build.
#[derive(Clone, Copy, Debug)]
pub struct Build {
    pub cuda: bool,
    pub wgpu: bool,
    pub metal: bool,
}

impl Build {
    pub const BUILT: Self = Self {
        cuda: cfg!(feature = "cuda"),
        wgpu: cfg!(feature = "wgpu"),
        metal: cfg!(all(feature = "metal", target_os = "macos")),
    };

    fn has(self, path: BackendKind) -> bool {
        match path {
            BackendKind::Cuda => self.cuda,
            BackendKind::Wgpu => self.wgpu,
            BackendKind::Metal => self.metal,
            _ => true,
        }
    }
}

/// Where the user wants the work done.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DevicePreference {
    #[default]
    Any,
    NoGpu,
    Gpu,
    Backend(BackendKind),
}

/// Why each family of paths cannot run a model, if it cannot.
#[derive(Clone, Debug, Default)]
pub struct Obstacles {
    pub cpu: Option<String>,
    /// For `cuda` and `wgpu`, which run nothing that `cpu` does not.
    pub gpu: Option<String>,
    /// For `candle` and `metal`.
    pub candle: Option<String>,
}

impl Obstacles {
    fn on(&self, path: BackendKind) -> Option<&str> {
        if path.is_candle() {
            self.candle.as_deref()
        } else if path.is_gpu() {
            self.gpu.as_deref()
        } else {
            self.cpu.as_deref()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placement {
    pub backend: BackendKind,
    /// For a GPU path, the CPU path that checks it and, unless it is demanded, stands in for it.
    pub reference: Option<BackendKind>,
    pub gpu_demanded: bool,
}

impl Placement {
    pub fn gpu_attempted(&self) -> bool {
        self.backend.is_gpu()
    }
}

/// The built paths that `preference` allows, best first. Never empty.
pub fn candidates(build: Build, preference: DevicePreference) -> Result<Vec<BackendKind>> {
    let mut paths = match preference {
        DevicePreference::Any => vec![
            BackendKind::Cuda,
            BackendKind::Metal,
            BackendKind::Cpu,
            BackendKind::Candle,
        ],
        DevicePreference::NoGpu => vec![BackendKind::Cpu, BackendKind::Candle],
        DevicePreference::Gpu => vec![BackendKind::Cuda, BackendKind::Metal, BackendKind::Wgpu],
        DevicePreference::Backend(path) => vec![path],
    };
    paths.retain(|&path| build.has(path));
    match preference {
        _ if !paths.is_empty() => Ok(paths),
        DevicePreference::Backend(path) => Err(ErrorKind::ValidationFailed.because(format!(
            "feature not enabled: this build has no {path} path; build with `--features {path}`{}, \
             or leave --backend out",
            if path == BackendKind::Metal {
                " on macOS"
            } else {
                ""
            }
        ))),
        _ => Err(ErrorKind::FeatureDisabled.because(
            "feature not enabled: this build has no GPU path; build with `--features cuda`, \
             `wgpu` or `metal`, or leave --gpu and --device out",
        )),
    }
}

pub fn dispatch(
    build: Build,
    preference: DevicePreference,
    model: &Obstacles,
    needs: &Needs,
) -> Result<Placement> {
    let candidates = candidates(build, preference)?;
    let mut runners = (candidates.iter().copied()).filter(|&path| model.on(path).is_none());
    let Some(first) = runners.clone().next() else {
        return Err(cannot_run(candidates[0], model));
    };
    let path = runners.find(|path| path.admit(needs).is_ok());
    let path = path.unwrap_or(first);
    path.admit(needs)?;
    Ok(Placement {
        backend: path,
        reference: match path {
            BackendKind::Cuda | BackendKind::Wgpu => Some(BackendKind::Cpu),
            BackendKind::Metal => Some(BackendKind::Candle),
            _ => None,
        },
        gpu_demanded: path.is_gpu() && preference != DevicePreference::Any,
    })
}

fn cannot_run(path: BackendKind, model: &Obstacles) -> Error {
    let advice = match path {
        BackendKind::Metal if model.gpu.is_none() => {
            "; on a Mac, --backend wgpu runs it on the GPU"
        }
        _ if model.cpu.is_none() => "; --backend cpu runs it",
        _ if model.candle.is_none() => "; --backend candle runs it",
        _ => "",
    };
    path.cannot_run(model.on(path).unwrap_or_default(), advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A row gives the preference, the paths that run the model (all native ones, plain `cpu`, candle),
    /// whether the constraint is a choice, which rewinds, and the result for each build of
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
        any     -   *  12      12      12      12      12      12      12      12
        no-gpu  nc  *  cpu     cpu     cpu     cpu     cpu     cpu     cpu     cpu
        no-gpu  n,p,pc *  cpu     cpu     cpu     cpu     cpu     cpu     cpu     cpu
        no-gpu  c   -  candle  candle  candle  candle  candle  candle  candle  candle
        no-gpu  c   r  15candle 15candle 15candle 15candle 15candle 15candle 15candle 15candle
        no-gpu  -   *  12      12      12      12      12      12      12      12
        gpu     nc  -  9       cuda    wgpu    metal   cuda    cuda    metal   cuda
        gpu     nc  r  9       cuda    wgpu    15metal cuda    cuda    wgpu    cuda
        gpu     n   *  9       cuda    wgpu    12      cuda    cuda    wgpu    cuda
        gpu     c,pc -  9       12      12      metal   12      metal   metal   metal
        gpu     c,pc r  9       12      12      15metal 12      15metal 15metal 15metal
        gpu     p,- *  9       12      12      12      12      12      12      12
        cpu     nc,n,pc,p *  cpu    cpu     cpu     cpu     cpu     cpu     cpu     cpu
        cpu     c,- *  12     12      12      12      12      12      12      12
        cuda    nc,n *  5      cuda    5       5       cuda    cuda    5       cuda
        cuda    pc,p,c,- *  5      12      5       5       12      12      5       12
        wgpu    nc,n *  5      5       wgpu    5       wgpu    5       wgpu    wgpu
        wgpu    pc,p,c,- *  5      5       12      5       12      5       12      12
        metal   nc,pc,c -  5      5       5       metal   5       metal   metal   metal
        metal   nc,pc,c r  5      5       5       15metal 5       15metal 15metal 15metal
        metal   n,p,- *  5      5       5       12      5       12      12      12
        candle  nc,pc,c -  candle candle  candle  candle  candle  candle  candle  candle
        candle  nc,pc,c r  15candle 15candle 15candle 15candle 15candle 15candle 15candle 15candle
        candle  n,p,- *  12     12      12      12      12      12      12      12";

    fn result(build: &str, preference: &str, runs: &str, rewinds: bool) -> String {
        let built = Build {
            cuda: build.contains('c'),
            wgpu: build.contains('w'),
            metal: build.contains('m'),
        };
        let preference = match preference {
            "any" => DevicePreference::Any,
            "no-gpu" => DevicePreference::NoGpu,
            "gpu" => DevicePreference::Gpu,
            path => DevicePreference::Backend(
                *BackendKind::ALL
                    .iter()
                    .find(|it| it.to_string() == path)
                    .unwrap(),
            ),
        };
        let obstacle = |family| (!runs.contains(family)).then(|| "an obstacle".to_owned());
        let model = Obstacles {
            cpu: obstacle('n').and(obstacle('p')),
            gpu: obstacle('n'),
            candle: obstacle('c'),
        };
        let needs = Needs {
            rewind: rewinds.then(|| "a choice".to_owned()),
            closed_set: rewinds.then(|| vec!["an option".to_owned()]),
        };
        match dispatch(built, preference, &model, &needs) {
            Ok(plan) => {
                assert_eq!(plan.gpu_attempted(), plan.reference.is_some());
                assert_eq!(
                    plan.gpu_demanded,
                    plan.gpu_attempted() && preference != DevicePreference::Any
                );
                assert!(plan.reference.is_none_or(|path| model.on(path).is_none()));
                plan.backend.to_string()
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
        assert_eq!(
            seen.len(),
            8 * 6 * 2,
            "every preference, model and constraint"
        );
    }
}
