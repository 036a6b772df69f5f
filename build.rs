//! Compiles the CUDA kernels into the binary, which then needs only the driver.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const KERNELS: &str = "src/backend/cuda/kernels";

/// The first two carry PTX too, which the driver compiles for cards that they have no code for.
const IMAGES: [(&str, &str); 3] = [
    ("turing", "arch=compute_75,code=[sm_75,compute_75]"),
    ("ampere", "arch=compute_80,code=[sm_80,compute_80]"),
    ("hopper", "arch=compute_90a,code=sm_90a"),
];

fn main() -> Result<(), String> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CUDA").is_none() {
        return Ok(());
    }
    println!("cargo::rerun-if-changed={KERNELS}");
    println!("cargo::rerun-if-env-changed=NVCC");
    let nvcc = PathBuf::from(env::var_os("NVCC").unwrap_or("nvcc".into()));
    let folder = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let not_run = |error| {
        let nvcc = nvcc.display();
        format!(
            "the cuda feature needs nvcc 12 or later, on PATH or named by NVCC: {nvcc}: {error}"
        )
    };
    let compilers = IMAGES.map(|(name, target)| {
        Command::new(&nvcc)
            .args(["-std=c++17", "-fatbin", "-gencode", target, "-o"])
            .arg(folder.join(name).with_extension("fatbin"))
            .arg(format!("{KERNELS}/all.cu"))
            .spawn()
    });
    for compiler in compilers {
        let status = compiler.and_then(|mut child| child.wait());
        if !status.map_err(not_run)?.success() {
            return Err("nvcc could not compile the kernels".into());
        }
    }
    Ok(())
}
