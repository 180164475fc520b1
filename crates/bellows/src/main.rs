//! The `bellows` binary: flags, wiring and output.

mod failure;
mod flags;
mod logging;
mod output;
mod progress;
mod run;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    failure::exit_on_panic();
    let flags = flags::Flags::from_command_line();
    logging::init(&flags);
    let outcome = actix::System::new().block_on(run::run(&flags));
    outcome.map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}
