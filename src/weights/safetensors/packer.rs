//! Which tool packed a checkpoint, from its settings. Variants that would run wrongly are refused.

use super::Config;
use crate::error::Result;
use crate::source::ModelFiles;
use crate::weights::Quantizer;
use crate::weights::settings::Settings;

#[derive(Clone, Copy, Debug)]
pub struct Packer {
    pub quantizer: Quantizer,
    /// The checkpoint's default group size; `None` for one group a row.
    pub(super) group: Option<usize>,
    /// GPTQ's first format stores each zero less one.
    pub(super) zeros_less_one: bool,
}

impl Packer {
    /// `None` for a checkpoint of floats.
    pub fn of(config: &Config, files: &ModelFiles) -> Result<Option<Self>> {
        let inline = config
            .object("quantization")?
            .or(config.object("quantization_config")?);
        let beside = || {
            ["quantize_config.json", "quant_config.json"]
                .into_iter()
                .find(|name| files.companion(name).is_some())
        };
        let (settings, default_method) = match inline {
            Some(settings) => (settings, "mlx"),
            None => match beside() {
                Some(name) => (Config::open(files, name)?, "gptq"),
                None => return Ok(None),
            },
        };
        let lowercase =
            |key| -> Result<_> { Ok(settings.text(key)?.map(|text| text.to_lowercase())) };
        let default_method = if settings.values.contains_key("w_bit") {
            "awq"
        } else {
            default_method
        };
        let layout = lowercase("checkpoint_format")?.or(lowercase("format")?);
        let bits = settings.size_or("bits", settings.size_or("w_bit", 4)?)?;
        let method = lowercase("quant_method")?;
        let quantizer = match method.as_deref().unwrap_or(default_method) {
            "awq" => match lowercase("version")?.or(layout.clone()) {
                Some(version) if version != "gemm" => {
                    return Err(settings.unsupported("version", &version, "AWQ's gemm"));
                }
                _ if bits != 4 => return Err(settings.unsupported("bits", &bits, "4 for AWQ")),
                _ => Quantizer::Awq,
            },
            "gptq" => match layout.as_deref() {
                _ if settings.get("is_marlin_format")? == Some(true) => {
                    let expected = "plain GPTQ, not Marlin";
                    return Err(settings.unsupported("is_marlin_format", &true, expected));
                }
                None | Some("gptq" | "gptq_v2") if matches!(bits, 4 | 8) => Quantizer::Gptq,
                None | Some("gptq" | "gptq_v2") => {
                    return Err(settings.unsupported("bits", &bits, "4 or 8 for GPTQ"));
                }
                Some(other) => {
                    let expected = "gptq or gptq_v2";
                    return Err(settings.unsupported("checkpoint_format", &other, expected));
                }
            },
            "mlx" => {
                let overrides = settings.values.values().map(|module| module.get("mode"));
                let mut modes = overrides.chain([settings.values.get("mode")]).flatten();
                match modes.find(|mode| *mode != "affine") {
                    Some(mode) => return Err(settings.unsupported("mode", &mode, "MLX's affine")),
                    None => Quantizer::Mlx,
                }
            }
            other => {
                let expected = "awq, gptq or MLX's affine mode";
                return Err(settings.unsupported("quant_method", &other, expected));
            }
        };
        let group = settings
            .get::<isize>("group_size")?
            .or(settings.get("q_group_size")?);
        Ok(Some(Self {
            quantizer,
            group: group.filter(|&group| group > 0).map(isize::cast_unsigned),
            zeros_less_one: layout.as_deref() != Some("gptq_v2"),
        }))
    }
}
