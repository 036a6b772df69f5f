mod batch;
mod command;
mod resume;
mod run;
