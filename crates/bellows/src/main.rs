//! The `bellows` binary: flags, wiring and output.

mod backtest;
mod failure;
mod fake_cloud;
mod flags;
mod http;
mod logging;
mod observation;
mod one_shot;
mod output;
mod progress;
mod providers;
mod recorder;
mod recording_copy;
mod report_server;
mod run;
mod signals;
mod verdict_log;

use flags::{Invocation, LogFormat, Tool};
use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    failure::exit_on_panic();
    let outcome = match Invocation::parse(std::env::args_os()).unwrap_or_else(|error| error.exit()) {
        Invocation::Autoscale(flags) => {
            logging::init(flags.process.verbosity, flags.process.logging_format);
            actix::System::new().block_on(run::run(&flags))
        }
        Invocation::Query(query, flags) => {
            logging::init(flags.process.verbosity, flags.process.logging_format);
            actix::System::new().block_on(one_shot::run_query(&query, &flags))
        }
        Invocation::Backtest(args, flags) => {
            logging::init(flags.process.verbosity, flags.process.logging_format);
            backtest::run(&args, &flags)
        }
        Invocation::Tool(Tool::Recording { path }) => recording_copy::print(&path),
        Invocation::Tool(Tool::FakeCloud(flags)) => {
            logging::init(0, LogFormat::Text);
            actix::System::new().block_on(fake_cloud::run(&flags))
        }
        Invocation::Tool(Tool::Flags) => output::print_text(&flags::reference()),
        Invocation::Tool(Tool::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut flags::command(), "bellows", &mut script);
            output::print_text(&String::from_utf8_lossy(&script))
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
