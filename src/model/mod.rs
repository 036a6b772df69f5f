//! Architectures, each written once as a program for any back end.
