//! Carries out `--record`. The file is written on a thread of its own, so a slow or full disk
//! holds up nothing else.

use crate::failure::Failure;
use crate::flags::Flags;
use bellows_actors::{Metrics, Mode, Observer, PlanReport, Settings};
use bellows_model::{Snapshot, Timestamp};
use bellows_recording::{Groups, Moment, Source, Writer};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

/// A pod's wait is measured to this precision.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
/// How long a shutdown waits for the last block to be written.
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);
/// Sent to a process that writes past its limit on file sizes, which ends unless it listens.
const SIGXFSZ: i32 = 25;

struct Sample {
    at: Timestamp,
    snapshot: Snapshot,
    /// The latest plan, which has the groups.
    report: Arc<PlanReport>,
}

/// A recording whose file has been checked.
pub struct Recorder {
    path: PathBuf,
    writer: Writer,
    metrics: Metrics,
}

pub struct RunningRecorder {
    sampling: JoinHandle<()>,
    /// Closed when the writing thread ends.
    finished: oneshot::Receiver<()>,
}

impl Recorder {
    /// `None` without `--record`, and if the disk is full or failing.
    pub fn open(flags: &Flags, settings: &Settings, metrics: Metrics) -> Result<Option<Self>, Failure> {
        let Some(path) = flags.process.record.clone() else { return Ok(None) };
        let source = Source {
            written_by: format!("bellows {}", env!("CARGO_PKG_VERSION")),
            flags: flags.planning_args.clone(),
            scan_interval: settings.scan_interval,
            acts: settings.mode == Mode::Act,
        };
        match Writer::new(&path, source, flags.process.record_max_size) {
            Ok(writer) => Ok(Some(Self { path, writer, metrics })),
            Err(error) if is_mistake_in_flag(&error, settings.mode) => {
                Err(Failure::Input(format!("--record={}: {error}", path.display())))
            }
            Err(error) => {
                report_failure(&path, &error, &metrics);
                Ok(None)
            }
        }
    }

    pub fn start(self, observer: Observer) -> RunningRecorder {
        // The handler stays after the listener is dropped, and the write then fails like any other.
        drop(signal(SignalKind::from_raw(SIGXFSZ)));
        let (sender, samples) = mpsc::channel(1);
        let (finish, finished) = oneshot::channel();
        std::thread::spawn(move || {
            let (path, metrics) = (self.path.clone(), self.metrics.clone());
            if let Err(error) = self.write(samples) {
                report_failure(&path, &error, &metrics);
            }
            drop(finish);
        });
        RunningRecorder { sampling: actix::spawn(take_samples(observer, sender)), finished }
    }

    fn write(mut self, mut samples: mpsc::Receiver<Option<Sample>>) -> io::Result<()> {
        let mut latest: Option<(Arc<PlanReport>, Arc<Groups>)> = None;
        let mut had_file = None;
        while let Some(sample) = samples.blocking_recv() {
            let Some(Sample { at, snapshot, report }) = sample else {
                self.writer.pause()?;
                continue;
            };
            let groups = match latest.take() {
                Some((earlier, groups)) if Arc::ptr_eq(&earlier, &report) => groups,
                _ => Arc::new(Groups::of(&report.world)),
            };
            latest = Some((report, groups.clone()));
            let has_file = self.writer.record(&Moment { at, snapshot, groups })?;
            if had_file.replace(has_file) == Some(has_file) {
                continue;
            }
            if has_file {
                tracing::info!(path = ?self.path, "recording");
            } else {
                tracing::warn!(path = ?self.path, "another process is writing the recording; this one waits for it to end");
            }
        }
        self.writer.pause()
    }
}

fn is_mistake_in_flag(error: &io::Error, mode: Mode) -> bool {
    match error.kind() {
        ErrorKind::NotFound
        | ErrorKind::NotADirectory
        | ErrorKind::IsADirectory
        | ErrorKind::PermissionDenied
        | ErrorKind::AlreadyExists => true,
        // A failing disk is remounted read-only, and that must not keep an autoscaler from starting.
        ErrorKind::ReadOnlyFilesystem => mode != Mode::Act,
        _ => false,
    }
}

fn report_failure(path: &Path, error: &io::Error, metrics: &Metrics) {
    metrics.count_recording_failure();
    tracing::error!(?path, cause = ?error.to_string(), "the recording has stopped; everything else goes on");
}

/// Sends `None` while this replica does not plan: on a standby, and while it cannot see the cluster or the cloud.
/// It ends when the writer has.
async fn take_samples(observer: Observer, samples: mpsc::Sender<Option<Sample>>) {
    // A sample is taken only once there is room for it, so a slow disk makes the recording coarser and costs no memory.
    while let Ok(room) = samples.reserve().await {
        room.send(take_sample(&observer).await);
        tokio::time::sleep(SAMPLE_INTERVAL).await;
    }
}

async fn take_sample(observer: &Observer) -> Option<Sample> {
    let status = observer.status().await;
    if status.leading_for.is_none() || status.trouble.is_some() {
        return None;
    }
    Some(Sample { report: observer.latest()?, snapshot: observer.snapshot().await?, at: Timestamp::now() })
}

impl RunningRecorder {
    pub async fn finish(self) {
        self.sampling.abort();
        let _ = tokio::time::timeout(FINISH_TIMEOUT, self.finished).await;
    }
}
