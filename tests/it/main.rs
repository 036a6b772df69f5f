mod batch;
mod candle;
mod command;
mod fixtures;
mod model_files;
mod resume;
mod run;
