//! Flags to a validated request; printing and progress.
