//! The command `recording`, which gets a recording out of an image that has no other program.

use crate::failure::Failure;
use crate::output;
use bellows_recording::file_at;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

pub fn print(path: &Path) -> Result<(), Failure> {
    let path = file_at(path);
    let unreadable = |error: io::Error| Failure::Input(format!("{}: {error}", path.display()));
    if io::stdout().is_terminal() {
        return Err(Failure::input(
            "a recording is compressed; redirect it to a file, and run kubectl exec without -t",
        ));
    }
    let file = std::fs::File::open(&path).map_err(unreadable)?;
    // What is appended meanwhile might be cut off in the middle of a block.
    let length = file.metadata().map_err(unreadable)?.len();
    output::write_stdout(|out| io::copy(&mut file.take(length), out).map(drop))
}
