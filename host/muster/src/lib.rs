//! The muster and musterd programs.
