//! The volume sources that pods and PersistentVolumes have in common.

use super::common::wire_structs;
use super::scalars::{Flag, Text};
use bellows_model::{DiskId, DiskSharing, InTreePlugin, InlineDisk};

wire_structs! {
    pub(super) struct DiskWire {
        #[serde(rename = "volumeID", alias = "pdName", alias = "diskURI", alias = "iqn", alias = "image")]
        id: Text,
        pool: Text,
        read_only: Flag,
    }
}

/// The in-tree sources that count against a CSI driver's limit, of which at most one is set.
pub(super) struct InTreeSources<'a> {
    pub ebs: &'a Option<DiskWire>,
    pub gce: &'a Option<DiskWire>,
    pub azure: &'a Option<DiskWire>,
    pub cinder: &'a Option<DiskWire>,
    pub portworx: &'a Option<DiskWire>,
}

/// An in-tree disk, identified as the CSI driver that it has been migrated to would identify it.
pub(super) struct MigratedDisk {
    pub plugin: &'static InTreePlugin,
    pub disk: InlineDisk,
}

impl InTreeSources<'_> {
    pub fn disk(&self) -> Option<MigratedDisk> {
        let sources = [
            (self.ebs, &InTreePlugin::EBS),
            (self.gce, &InTreePlugin::GCE),
            (self.azure, &InTreePlugin::AZURE),
            (self.cinder, &InTreePlugin::CINDER),
            (self.portworx, &InTreePlugin::PORTWORX),
        ];
        for (source, plugin) in sources {
            if let Some(source) = source {
                return Some(MigratedDisk { plugin, disk: source.migrated(plugin) });
            }
        }
        None
    }
}

impl DiskWire {
    fn sharing(&self) -> DiskSharing {
        if self.read_only.0 { DiskSharing::ReadOnly } else { DiskSharing::Exclusive }
    }

    fn migrated(&self, plugin: &InTreePlugin) -> InlineDisk {
        let handle = match *plugin {
            // It may be written as `aws://ZONE/vol-…`.
            InTreePlugin::EBS => self.id.rsplit('/').next().unwrap_or_default(),
            _ => &*self.id,
        };
        // These are the rules of the scheduler's VolumeRestrictions filter.
        let sharing = match *plugin {
            InTreePlugin::EBS => DiskSharing::Exclusive,
            InTreePlugin::GCE => self.sharing(),
            _ => DiskSharing::Unchecked,
        };
        InlineDisk { id: DiskId { driver: plugin.driver.into(), handle: handle.into() }, sharing }
    }

    /// An iSCSI or RBD disk. It counts against no attach limit, but two pods on a node may share it only read-only.
    pub fn unmigrated(&self, plugin: &str) -> InlineDisk {
        let handle = format!("{}/{}", &*self.pool, &*self.id).into();
        InlineDisk { id: DiskId { driver: plugin.into(), handle }, sharing: self.sharing() }
    }
}
