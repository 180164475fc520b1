//! `--scheduler-config-file`, and the form in which snapshots and recordings keep what it says.

use bellows_decode::SchedulerConfig;
use bellows_decode::files::SnapshotFiles;
use bellows_model::SchedulerProfiles;
use bellows_model::text::printable;
use std::path::PathBuf;

/// It stands for the file among the saved planning flags, since the file is not there when they are used again.
pub(super) const SAVED_PROFILES: &str = "scheduler-profiles";

#[derive(Debug, clap::Args)]
pub struct SchedulerFlags {
    /// The cluster's KubeSchedulerConfiguration, for the settings that change which nodes a pod fits [default: the default profile]
    #[arg(long, value_name = "FILE", value_parser = read_config)]
    scheduler_config_file: Option<ConfigFile>,

    #[arg(long = SAVED_PROFILES, hide = true, value_parser = parse_profiles, conflicts_with = "scheduler_config_file")]
    scheduler_profiles: Option<SchedulerProfiles>,
}

/// `None` for upstream's default, the empty path.
#[derive(Clone, Debug)]
struct ConfigFile(Option<SchedulerConfig>);

fn read_config(path: &str) -> Result<ConfigFile, String> {
    if path.is_empty() {
        return Ok(ConfigFile(None));
    }
    let path = PathBuf::from(path);
    if path.is_dir() || path.as_os_str() == "-" {
        return Err("it must be a file".into());
    }
    let manifests = SnapshotFiles::find(&[path]).and_then(|files| files.manifests());
    let config = match manifests.map_err(|error| error.to_string())?.as_slice() {
        [(_, manifest)] => SchedulerConfig::decode(manifest),
        _ => Err("it must hold one KubeSchedulerConfiguration and nothing else".into()),
    };
    config.map(|config| ConfigFile(Some(config))).map_err(|cause| printable(&cause).into_owned())
}

fn parse_profiles(json: &str) -> Result<SchedulerProfiles, serde_json::Error> {
    serde_json::from_str(json)
}

impl SchedulerFlags {
    fn config(&self) -> Option<&SchedulerConfig> {
        self.scheduler_config_file.as_ref()?.0.as_ref()
    }

    pub fn profiles(&self) -> SchedulerProfiles {
        let from_file = self.config().map(|config| &config.profiles);
        from_file.or(self.scheduler_profiles.as_ref()).cloned().unwrap_or_default()
    }

    /// The planning flag that says what the file does. It has nothing else of the file, which can hold an extender's key.
    pub fn saved_arg(&self) -> Option<String> {
        let json = serde_json::to_string(&self.config()?.profiles).ok()?;
        Some(format!("--{SAVED_PROFILES}={json}"))
    }

    pub fn log_notes(&self) {
        for warning in self.config().into_iter().flat_map(|config| &config.warnings) {
            tracing::warn!("--scheduler-config-file: {}", printable(warning));
        }
    }
}
