//! What is kept on disk: where it lies, how it is written, and how a model is recognized.

mod atomic;
mod folder;
mod identity;

pub use atomic::{replace, sync_folder_of};
pub use folder::{cache_folder, cache_home, path_variable};
pub use identity::hash_weights;
