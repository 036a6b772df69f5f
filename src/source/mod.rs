//! A model's name to local files.
