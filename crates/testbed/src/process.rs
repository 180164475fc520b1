//! Child processes, and ports for them to listen on.

use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeSet;
use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use xtask::run;

/// Generous, since several control planes may start at once on a busy host.
const START_TIMEOUT: Duration = Duration::from_secs(180);

/// A program whose output goes to files. It is killed when this is dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let errors = File::create(log)?;
        let output = File::create(log.with_extension("out"))?;
        let child = command.stdin(Stdio::null()).stdout(output).stderr(errors).spawn();
        Ok(Self { child: child.with_context(|| format!("cannot start {:?}", command.get_program()))?, log: log.into() })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Its standard output so far.
    pub fn output(&self) -> String {
        std::fs::read_to_string(self.log.with_extension("out")).unwrap_or_default()
    }

    pub fn log_tail(&self, lines: usize) -> String {
        let log = self.log();
        log.lines().skip(log.lines().count().saturating_sub(lines)).collect::<Vec<_>>().join("\n")
    }

    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    /// Sends a signal, named as `kill` names it.
    pub fn signal(&self, name: &str) -> Result<()> {
        run(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]))
    }

    pub(crate) fn wait_until_up(&mut self, is_up: impl Fn() -> bool) -> Result<()> {
        let started = Instant::now();
        while !is_up() {
            if self.exit_status()?.is_some() || started.elapsed() > START_TIMEOUT {
                bail!("a server did not start; {} ends:\n{}", self.log.display(), self.log_tail(15));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either call fails only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What a command prints. If it fails, the error has all that it said.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed with {}:\n{printed}{errors}", output.status);
    Ok(printed.into_owned())
}

/// A port below the range that outgoing connections draw from, so that none takes it before its server does.
pub fn free_port() -> u16 {
    static HANDED_OUT: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let mut handed_out = HANDED_OUT.lock().unwrap_or_else(PoisonError::into_inner);
    loop {
        let port = fastrand::u16(12_000..30_000);
        if handed_out.insert(port) && TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}
