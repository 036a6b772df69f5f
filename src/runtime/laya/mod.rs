//! Laya, a ModernBERT encoder with a decision head. It scores options in one pass, and does not
//! generate. The rest of tenon knows it only as a `Model`.

pub mod checkpoint;
pub mod format;
pub mod network;
mod questioner;
mod scorer;

use std::sync::Arc;

use self::checkpoint::{HEAD_SETTINGS, LayaCheckpoint};
use self::format::LayaFormat;
use self::questioner::Questioner;
use self::scorer::Scorer;
use super::dispatch::{self, BackendKind, Build, DevicePreference, Obstacles, Placement};
use super::model::{Model, Opening, Prompter, Setup};
use super::summary::{DecisionHead, Summary};
use crate::constraint::{Compiler, Needs};
use crate::error::{ErrorKind, Result};
use crate::source::{ModelFiles, WeightFiles};
use crate::text::Tokenizer;

const OBSTACLE: &str = "it is a Laya model, which only the laya path runs";

pub fn is_in(files: &ModelFiles) -> bool {
    matches!(files.weights, WeightFiles::Safetensors(_)) && files.companion(HEAD_SETTINGS).is_some()
}

/// Refuses a Laya folder where a model that generates is needed.
pub fn refuse(files: &ModelFiles) -> Result<()> {
    if is_in(files) {
        return Err(ErrorKind::NotImplemented.because(format!(
            "{} is a Laya model, which scores options and does not generate; use it with \
             `tenon run --choice`",
            files.path.display()
        )));
    }
    Ok(())
}

pub struct Laya(Arc<LayaCheckpoint>);

impl Laya {
    pub fn read(files: &ModelFiles) -> Result<Self> {
        LayaCheckpoint::open(files).map(Arc::new).map(Self)
    }

    pub fn format(&self, files: &ModelFiles) -> Result<LayaFormat> {
        LayaFormat::new(
            files,
            Tokenizer::load(files)?.into(),
            self.0.head.question_length,
        )
    }
}

impl Model for Laya {
    fn summary(&self, files: &ModelFiles) -> Summary {
        let (encoder, head) = (&self.0.encoder, &self.0.head);
        let [cpu, gpu, candle] = [OBSTACLE; 3].map(|it| Some(it.to_owned()));
        Summary {
            architecture: "laya",
            context_length: head.context_length,
            vocabulary_size: encoder.vocabulary,
            hidden_size: encoder.hidden,
            feed_forward_size: encoder.feed_forward,
            layers: encoder.slides.len(),
            sliding_window_layers: encoder.slides.iter().filter(|&&slides| slides).count(),
            heads: encoder.heads,
            kv_heads: encoder.heads,
            head_size: encoder.hidden / encoder.heads,
            decision_head: Some(DecisionHead {
                layers: head.layers,
                question_length: head.question_length,
            }),
            text_error: self.format(files).err().map(|error| error.message),
            ..Summary::of_files(files, &self.0.catalog, Obstacles { cpu, gpu, candle })
        }
    }

    fn place(&self, preference: DevicePreference, needs: &Needs) -> Result<Placement> {
        if !matches!(preference, DevicePreference::Any | DevicePreference::NoGpu) {
            let asked = dispatch::candidates(Build::BUILT, preference)?[0];
            return Err(asked.cannot_run(OBSTACLE, "; leave --backend, --gpu and --device out"));
        }
        questioner::admit(needs)?;
        Ok(Placement {
            backend: BackendKind::Laya,
            reference: None,
            gpu_demanded: false,
        })
    }

    fn max_context(&self, _: BackendKind) -> usize {
        self.0.head.context_length
    }

    fn admit_generation(&self, setting: &str) -> Result<()> {
        Err(questioner::refuse(setting))
    }

    fn prompter(&self, setup: &Setup) -> Result<Arc<dyn Prompter>> {
        let format = self.format(&setup.files)?;
        Ok(Arc::new(Questioner {
            compiler: Compiler::for_scoring(format.tokenizer.clone()),
            format,
            context: setup.context,
        }))
    }

    fn start(&self, setup: &Setup) -> Opening {
        let (checkpoint, Setup { files, options, .. }) = (self.0.clone(), setup.clone());
        Box::new(move |tokenizer| {
            let length = checkpoint.head.question_length;
            let marker = LayaFormat::new(&files, tokenizer.clone(), length)?.marker;
            Ok(Box::new(Scorer::new(
                &checkpoint,
                marker,
                options.threads(),
                options.engine,
            )?))
        })
    }
}
