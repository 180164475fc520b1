//! What `cargo xtask` shares with the programs that it starts. The tasks are in the `xtask` binary.

mod engine;

pub use engine::Engine;
