//! Our mapped weights as candle's tensors, which own a copy.

use candle_core::quantized::{GgmlDType, QMatMul, ggml_file};
use candle_core::{DType, Device, Error, Result, Shape, Tensor};
use candle_nn::var_builder::SimpleBackend;

use crate::weights::{BlockFormat, Catalog, Weight};

pub fn block_type(format: BlockFormat) -> Option<GgmlDType> {
    Some(match format {
        BlockFormat::Q4_0 => GgmlDType::Q4_0,
        BlockFormat::Q4_1 => GgmlDType::Q4_1,
        BlockFormat::Q5_0 => GgmlDType::Q5_0,
        BlockFormat::Q5_1 => GgmlDType::Q5_1,
        BlockFormat::Q8_0 => GgmlDType::Q8_0,
        BlockFormat::Q2K => GgmlDType::Q2K,
        BlockFormat::Q3K => GgmlDType::Q3K,
        BlockFormat::Q4K => GgmlDType::Q4K,
        BlockFormat::Q5K => GgmlDType::Q5K,
        BlockFormat::Q6K => GgmlDType::Q6K,
        _ => return None,
    })
}

pub fn matrix(weight: &Weight, device: &Device) -> Result<QMatMul> {
    let shape = weight.shape();
    if let Weight::Block(block) = weight
        && let Some(block_type) = block_type(block.format)
    {
        // candle wants its blocks aligned, which a fresh allocation is and a file need not be.
        let aligned = block.data.to_vec();
        return QMatMul::from_qtensor(ggml_file::qtensor_from_ggml(
            block_type,
            &aligned,
            shape.to_vec(),
            device,
        )?);
    }
    Tensor::from_vec(weight.to_f32(), &shape, device).map(QMatMul::Tensor)
}

/// A folder's tensors, by the names that candle-transformers asks for.
pub struct Variables<'a> {
    pub catalog: &'a Catalog,
    pub tied_embedding: bool,
    /// candle's attention always divides by the root of the head size, so a model with another
    /// scale (Gemma 2 27B) gets the difference through its queries.
    pub query_scale: f32,
}

impl SimpleBackend for Variables<'_> {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        _: candle_nn::Init,
        _: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let tied = name == "lm_head.weight" && self.tied_embedding && !self.catalog.contains(name);
        let name = if tied {
            "model.embed_tokens.weight"
        } else {
            name
        };
        let weight = self
            .catalog
            .weight(name, shape.dims())
            .map_err(Error::msg)?;
        let tensor = Tensor::from_vec(weight.to_f32(), shape, device)?;
        if name.contains(".q_proj.") && self.query_scale != 1.0 {
            tensor * f64::from(self.query_scale)
        } else {
            Ok(tensor)
        }
    }

    fn get_unchecked(&self, name: &str, dtype: DType, device: &Device) -> Result<Tensor> {
        let shape = Shape::from_dims(&self.catalog.get(name).map_err(Error::msg)?.shape);
        self.get(shape, name, candle_nn::Init::Const(0.0), dtype, device)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.catalog.contains(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::weights::{Format, random};

    #[test]
    fn candle_reads_each_block_type_as_we_do() {
        for format in BlockFormat::ALL {
            let weight = random::weight(Format::Block(format), [8, 512], 2);
            let QMatMul::QTensor(blocks) = matrix(&weight, &Device::Cpu).unwrap() else {
                assert_eq!(block_type(format), None);
                continue;
            };
            let values = blocks.dequantize(&Device::Cpu).unwrap();
            assert_eq!(
                values.to_vec2::<f32>().unwrap().concat(),
                weight.to_f32(),
                "{format:?}"
            );
        }
    }
}
