//! A cloud described by a file. [`PaperCloud`] only answers questions, for dry runs. [`FakeCloud`]
//! creates real Node objects and plays their kubelets and storage drivers.

mod config;
mod machines;
mod paper;
mod players;
mod provider;

pub use config::Config;
pub use paper::PaperCloud;
pub use provider::FakeCloud;
