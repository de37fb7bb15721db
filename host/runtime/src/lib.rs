//! Loads, limits, calls and swaps plugins.
