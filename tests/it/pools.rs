//! Workers that ask the library for a GPU.
