//! The chart and the image on a real node. A test that fails leaves everything in place, for the logs to be saved.

mod access;
mod run;
mod scaling;
mod upgrade;
