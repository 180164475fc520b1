//! Finds the kubelet's settings in an instance's user data.
//!
//! User data may be a shell script, nodeadm's YAML, Bottlerocket's TOML, or several of these in a MIME document. All
//! spell a setting as its name and then its value, so one search that ignores punctuation serves for them all.

mod expression;
#[cfg(test)]
mod tests;

pub(crate) use expression::{MaxPodsExpression, Network};

use base64::Engine;
use bellows_model::{CPU, EPHEMERAL_STORAGE, MEMORY, Resources};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

/// The kubelet's default for `maxPods`.
pub(crate) const KUBELET_MAX_PODS: u32 = 110;
/// EC2 allows 16 kB of user data, which gzip could expand a thousandfold.
const MAX_UNZIPPED_BYTES: u64 = 1 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

const RESERVABLE: [&str; 4] = [CPU, MEMORY, EPHEMERAL_STORAGE, "pid"];
const EVICTION_SIGNALS: [&str; 8] = [
    "memory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "containerfs.available",
    "containerfs.inodesFree",
    "pid.available",
];

/// What user data sets. The text itself is dropped, since it often holds secrets.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Bootstrap {
    /// It configures nodeadm or calls `bootstrap.sh`, so the image is EKS's or is built on one.
    pub is_for_eks_image: bool,
    pub max_pods: Option<u32>,
    pub max_pods_expression: Option<MaxPodsExpression>,
    /// By resource. Each replaces the image's own figure.
    pub kube_reserved: BTreeMap<&'static str, i64>,
    pub system_reserved: BTreeMap<&'static str, i64>,
    pub memory_eviction: Option<Threshold>,
    pub disk_eviction: Option<Threshold>,
    /// The instance store disks are joined in a RAID 0 array that holds the kubelet's files.
    pub raids_disks: bool,
    /// The settings that it has and whose values could not be read, such as those that a script computes.
    pub unread: BTreeSet<&'static str>,
}

/// A hard eviction threshold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Threshold {
    Bytes(i64),
    Percent(f64),
}

impl Threshold {
    fn parse(text: &str) -> Option<Self> {
        match text.strip_suffix('%') {
            Some(number) => number.parse().ok().filter(|percent| (0.0..=100.0).contains(percent)).map(Self::Percent),
            None => amount(MEMORY, text).map(Self::Bytes),
        }
    }

    pub fn of(self, capacity: i64) -> i64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => (capacity as f64 * percent / 100.0) as i64,
        }
    }
}

impl Bootstrap {
    /// `encoded` is base64, as the API gives it.
    pub fn read(encoded: Option<&str>) -> Self {
        match decode(encoded.unwrap_or_default()) {
            Some(bytes) => Self::parse(&String::from_utf8_lossy(&bytes)),
            None => Self { unread: ["its encoding"].into(), ..Self::default() },
        }
    }

    fn parse(text: &str) -> Self {
        let lines: Vec<&str> = text.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
        let text = lines.join("\n");
        let has_any = |markers: &[&str]| markers.iter().any(|marker| text.contains(marker));
        let mut this = Self {
            is_for_eks_image: has_any(&["/etc/eks/", "node.eks.aws/", "nodeadm", "/var/lib/cloud/scripts/eksctl"]),
            raids_disks: has_any(&["--local-disks raid0", "strategy: RAID0"]),
            ..Self::default()
        };
        if text.to_ascii_lowercase().contains("content-transfer-encoding: base64") {
            this.unread.insert("a part in base64");
        }
        this.read_max_pods(&text);
        this.kube_reserved = this.read_reserved(&text, ["kubeReserved", "kube-reserved"]);
        this.system_reserved = this.read_reserved(&text, ["systemReserved", "system-reserved"]);
        this.read_eviction(&text);
        this
    }

    fn read_max_pods(&mut self, text: &str) {
        if after(text, ["--use-max-pods", "USE_MAX_PODS"]).any(|rest| words(rest).next() == Some("false")) {
            self.max_pods = Some(KUBELET_MAX_PODS);
        }
        let text = text.replace("use-max-pods", "").replace("eni-max-pods", "");
        for rest in after(&text, ["maxPods", "max-pods"]) {
            match words(rest).next().and_then(|word| word.parse().ok()) {
                Some(pods) => self.max_pods = Some(pods),
                None => _ = self.unread.insert("maxPods"),
            }
        }
        for rest in after(&text, ["maxPodsExpression"]) {
            let line = rest.lines().next().unwrap_or_default();
            self.max_pods_expression = MaxPodsExpression::new(line.trim_matches([':', '"', '\'', ',', ' ']));
            if self.max_pods_expression.is_none() {
                self.unread.insert("maxPodsExpression");
            }
        }
    }

    fn read_reserved(&mut self, text: &str, names: [&'static str; 2]) -> BTreeMap<&'static str, i64> {
        let mut reserved = BTreeMap::new();
        for (resource, value) in self.entries(text, names, &RESERVABLE) {
            match amount(resource, value) {
                Some(amount) => _ = reserved.insert(resource, amount),
                None => _ = self.unread.insert(names[0]),
            }
        }
        reserved
    }

    fn read_eviction(&mut self, text: &str) {
        for (signal, value) in self.entries(text, ["evictionHard", "eviction-hard"], &EVICTION_SIGNALS) {
            match (signal, Threshold::parse(value)) {
                (_, None) => _ = self.unread.insert("evictionHard"),
                ("memory.available", threshold) => self.memory_eviction = threshold,
                ("nodefs.available", threshold) => self.disk_eviction = threshold,
                _ => {}
            }
        }
    }

    /// The entries of a setting that is a map. It ends at the first word that is not one of `keys`.
    fn entries<'a>(
        &mut self,
        text: &'a str,
        names: [&'static str; 2],
        keys: &[&'static str],
    ) -> Vec<(&'static str, &'a str)> {
        let mut entries = Vec::new();
        for rest in after(text, names) {
            let count_before = entries.len();
            let mut words = words(rest);
            while let Some(key) = words.next().and_then(|word| keys.iter().find(|key| **key == word)) {
                entries.push((*key, words.next().unwrap_or_default()));
            }
            let is_empty_map = rest.trim_start_matches(['"', ':', ' ']).starts_with("{}");
            if entries.len() == count_before && !is_empty_map {
                self.unread.insert(names[0]);
            }
        }
        entries
    }
}

fn decode(encoded: &str) -> Option<Vec<u8>> {
    let bytes = base64::prelude::BASE64_STANDARD.decode(encoded.replace(char::is_whitespace, "")).ok()?;
    if !bytes.starts_with(&GZIP_MAGIC) {
        return Some(bytes);
    }
    let mut unzipped = Vec::new();
    flate2::read::GzDecoder::new(&bytes[..]).take(MAX_UNZIPPED_BYTES).read_to_end(&mut unzipped).ok()?;
    Some(unzipped)
}

fn amount(resource: &str, text: &str) -> Option<i64> {
    Resources::parse_amount(resource, text).ok().filter(|amount| *amount >= 0)
}

/// The text after each place where one of `names` stands whole, and not as in `system-reserved-cgroup`.
fn after<'a, const N: usize>(text: &'a str, names: [&'static str; N]) -> impl Iterator<Item = &'a str> {
    let places = names.into_iter().flat_map(move |name| text.match_indices(name));
    let rests = places.map(move |(start, name)| &text[start + name.len()..]);
    rests.filter(|rest| !rest.starts_with(|next: char| next.is_alphanumeric() || next == '-' || next == '_'))
}

/// A dot just after a setting's name is that of a dotted key, as in `system-reserved.cpu`.
fn words(rest: &str) -> impl Iterator<Item = &str> {
    let is_punctuation = |c: char| c.is_whitespace() || "\"'=:,;<|{}[]\\".contains(c);
    rest.trim_start_matches('.').split(is_punctuation).filter(|word| !word.is_empty())
}
