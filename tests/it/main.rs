mod batch;
mod candle;
mod chat;
mod check;
mod command;
mod conversations;
#[cfg(feature = "cuda")]
mod cuda;
mod downloads;
mod fixtures;
mod fuzz;
mod inspect;
mod interference;
mod laya;
mod limits;
mod logits;
mod mock_hub;
mod model_files;
mod packed;
mod requests;
mod resume;
mod run;
mod sources;
mod tokenizer;
mod vocabularies;
#[cfg(feature = "wgpu")]
mod wgpu;
