//! The one decode loop.
