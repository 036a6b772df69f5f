//! A model that generates.

use std::sync::Arc;
use std::thread;

use super::dispatch::{self, BackendKind, Build, DevicePreference, Obstacles, Placement};
use super::model::{Model, Opening, Prompter, Setup};
use super::options::Options;
use super::prompter::ChatPrompter;
use super::summary::{EndToken, Experts, Summary};
use crate::backend::program::Feature;
use crate::backend::{Backend, candle, cpu, support};
use crate::constraint::Needs;
use crate::engine::{Engine, GpuPlan};
use crate::error::{ErrorKind, Result};
use crate::source::ModelFiles;
use crate::text::{ChatTemplate, Tokenizer};
use crate::weights::Checkpoint;
use crate::{model, store};

#[derive(Clone)]
pub struct Decoder {
    checkpoint: Arc<Checkpoint>,
    features: Vec<Feature>,
}

impl Decoder {
    pub fn read(files: &ModelFiles) -> Result<Self> {
        let checkpoint = Arc::new(Checkpoint::open(files)?);
        Ok(Self {
            features: model::features(&checkpoint.header.spec),
            checkpoint,
        })
    }

    fn obstacles(&self) -> Obstacles {
        let header = &self.checkpoint.header;
        let name = header.architecture.name();
        let variant =
            (header.variant.as_ref()).map(|it| format!("the native engine lacks {name} with {it}"));
        let [cpu, gpu] = [support::CPU, support::GPU]
            .map(|it| variant.clone().or(it.obstacle(name, &self.features)));
        let candle = candle::supports(header, &self.features).err();
        Obstacles { cpu, gpu, candle }
    }

    /// For sequences of up to `context` positions.
    pub fn open(
        &self,
        backend: BackendKind,
        options: &Options,
        context: usize,
    ) -> Result<Box<dyn Backend>> {
        let (checkpoint, device) = (&*self.checkpoint, options.device.as_deref());
        let program = || model::program(&checkpoint.header.spec, checkpoint);
        let candle = |device| {
            let program = candle::interprets(&checkpoint.header, &self.features).then(program);
            let context = context.min(self.max_context(backend));
            candle::load(checkpoint, program.transpose()?, device, context)
        };
        Ok(match backend {
            BackendKind::Cpu => Box::new(cpu::Cpu::new(program()?.into(), options.threads())?),
            BackendKind::Candle => candle(candle::Device::Cpu)?,
            BackendKind::Metal => {
                let index = device.map_or(Ok(0), str::parse).map_err(|_| {
                    ErrorKind::BackendUnavailable.because("on metal, --device takes an index")
                })?;
                candle(candle::Device::Metal(index))?
            }
            #[cfg(feature = "cuda")]
            BackendKind::Cuda => {
                Box::new(crate::backend::cuda::Cuda::new(program()?.into(), device)?)
            }
            #[cfg(feature = "wgpu")]
            BackendKind::Wgpu => {
                Box::new(crate::backend::wgpu::Wgpu::new(program()?.into(), device)?)
            }
            _ => {
                Err(ErrorKind::FeatureDisabled.because(format!("this build has no {backend} path")))?
            }
        })
    }
}

impl Model for Decoder {
    fn summary(&self, files: &ModelFiles) -> Summary {
        let (header, spec) = (&self.checkpoint.header, &self.checkpoint.header.spec);
        let (tokenizer, template) = (Tokenizer::load(files), ChatTemplate::load(files));
        let text_error = tokenizer.as_ref().err().or(template.as_ref().err());
        let text_error = text_error.map(ToString::to_string);
        let end_tokens = tokenizer.iter().flat_map(|tokenizer| {
            tokenizer.end_tokens().iter().map(|&id| EndToken {
                id,
                text: String::from_utf8_lossy(tokenizer.token_bytes(id)).into_owned(),
            })
        });
        let (template, attention) = (template.ok().flatten(), spec.attention().next());
        Summary {
            architecture: header.architecture.name(),
            quantizer: header.quantizer.map(|quantizer| quantizer.to_string()),
            context_length: spec.context_length,
            vocabulary_size: spec.vocabulary,
            hidden_size: spec.hidden,
            feed_forward_size: spec.layers[0].feed_forward,
            layers: spec.layers.len(),
            sliding_window_layers: spec.attention().filter_map(|it| it.window).count(),
            delta_net_layers: spec.layers.len() - spec.attention().count(),
            heads: attention.map_or(0, |it| it.heads),
            kv_heads: attention.map_or(0, |it| it.kv_heads),
            head_size: attention.map_or(0, |it| it.head_size),
            experts: spec.layers[0].experts.map(|sizes| Experts {
                count: sizes.count,
                per_token: sizes.chosen,
                size: sizes.width,
            }),
            end_tokens: end_tokens.collect(),
            chat_format: template.as_ref().and_then(ChatTemplate::built_in_format),
            chat_template: template.map(|template| template.source().to_owned()),
            text_error,
            ..Summary::of_files(files, &self.checkpoint.catalog, self.obstacles())
        }
    }

    fn place(&self, preference: DevicePreference, needs: &Needs) -> Result<Placement> {
        dispatch::dispatch(Build::BUILT, preference, &self.obstacles(), needs)
    }

    fn max_context(&self, backend: BackendKind) -> usize {
        match backend.is_candle() {
            true => candle::max_context(&self.checkpoint.header, &self.features),
            false => self.checkpoint.header.spec.context_length,
        }
    }

    fn admit_generation(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn prompter(&self, setup: &Setup) -> Result<Arc<dyn Prompter>> {
        Ok(Arc::new(ChatPrompter::new(setup)?))
    }

    fn start(&self, setup: &Setup) -> Opening {
        let opener = |backend| {
            let (model, options, context) = (self.clone(), setup.options.clone(), setup.context);
            move || model.open(backend, &options, context)
        };
        let Placement {
            backend,
            reference,
            gpu_demanded,
        } = setup.placement;
        let (mut opening, open_again) = (Some(thread::spawn(opener(backend))), opener(backend));
        let mut open = move || opening.take().map_or_else(&open_again, super::join);
        let settings = setup.options.engine.clone();
        let Some(reference) = reference else {
            return Box::new(move |tokenizer| {
                Ok(Box::new(Engine::new(open()?, tokenizer.clone(), settings)))
            });
        };
        let plan = GpuPlan {
            open_gpu: Box::new(open),
            open_cpu: Box::new(opener(reference)),
            demanded: gpu_demanded,
            model_files: setup.files.weights.paths().to_vec(),
            receipts: store::cache_folder(),
            revalidate: setup.options.revalidate,
        };
        Box::new(|tokenizer| Ok(Box::new(Engine::on_gpu(plan, tokenizer.clone(), settings)?)))
    }
}
