//! Node groups, priced like EC2's compute, general and memory families.

use crate::apps::App;
use serde_json::{Value, json};

pub const ZONES: [&str; 3] = ["zone-a", "zone-b", "zone-c"];
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const GROUP: &str = "bellows.dev/node-group";
pub const DRIVER: &str = "disk.csi.bellows.dev";

/// An amount of CPU and memory.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub millicores: u32,
    pub mebibytes: u32,
}

impl Capacity {
    pub fn fits(&self, app: &App) -> bool {
        app.millicores <= self.millicores && app.mebibytes <= self.mebibytes
    }

    /// Subtracts the requests of one pod of `app`. Returns false, and changes nothing, if the pod does not fit.
    pub fn reserve(&mut self, app: &App) -> bool {
        if !self.fits(app) {
            return false;
        }
        self.millicores -= app.millicores;
        self.mebibytes -= app.mebibytes;
        true
    }
}

/// A node group in one zone. Its sizes are a node's allocatable resources, and its price is in dollars an hour.
#[derive(Clone, Debug)]
pub struct Group {
    pub name: String,
    pub zone: &'static str,
    pub pool: &'static str,
    pub millicores: u32,
    pub mebibytes: u32,
    pub price: f64,
}

impl Group {
    pub fn new(pool: &'static str, cores: u32, gibibytes_per_core: u32, zone: &'static str) -> Self {
        Self {
            name: format!("{pool}-{cores}x{gibibytes_per_core}-{zone}"),
            zone,
            pool,
            millicores: cores * 1000 - 100,
            mebibytes: cores * gibibytes_per_core * 940,
            price: price(cores.into(), (cores * gibibytes_per_core).into()),
        }
    }

    /// Three families in each of the sizes and zones.
    pub fn catalog(pool: &'static str, sizes: &[u32], zones: &[&'static str]) -> Vec<Self> {
        let mut groups = Vec::new();
        for &cores in sizes {
            for gibibytes_per_core in [2, 4, 8] {
                for zone in zones {
                    groups.push(Self::new(pool, cores, gibibytes_per_core, zone));
                }
            }
        }
        groups
    }

    /// The name without the zone.
    pub fn instance_type(&self) -> &str {
        self.name.trim_end_matches(self.zone).trim_end_matches('-')
    }

    pub fn percent_of_a_node(&self, percent: u32) -> Capacity {
        Capacity { millicores: self.millicores * percent / 100, mebibytes: self.mebibytes * percent / 100 }
    }

    pub fn allocatable(&self) -> Value {
        json!({"cpu": format!("{}m", self.millicores), "memory": format!("{}Mi", self.mebibytes), "pods": "110"})
    }

    pub fn labels(&self) -> Value {
        json!({GROUP: self.name, ZONE: self.zone, "pool": self.pool, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"})
    }

    pub fn node(&self, name: &str) -> Value {
        let mut labels = self.labels();
        labels[HOSTNAME] = name.into();
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels},
            "spec": {"providerID": format!("bench://{name}")},
            "status": {"allocatable": self.allocatable(), "capacity": self.allocatable(), "conditions": [ready]},
        })
    }
}

/// Dollars an hour.
pub fn price(cores: f64, gibibytes: f64) -> f64 {
    0.0355 * cores + 0.0034 * gibibytes
}

/// The fake cloud's file.
pub fn cloud_file(groups: &[Group]) -> String {
    let entry = |group: &Group| {
        let drivers = json!([{"name": DRIVER, "attachLimit": 25, "topologyKeys": [ZONE]}]);
        let template =
            json!({"allocatable": group.allocatable(), "labels": {"pool": group.pool}, "csiDrivers": drivers});
        json!({"name": group.name, "maxSize": 20_000, "zones": [group.zone], "pricePerHour": group.price, "template": template})
    };
    json!({"nodeGroups": groups.iter().map(entry).collect::<Vec<_>>()}).to_string()
}
