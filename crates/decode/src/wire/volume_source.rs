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
}

impl InTreeSources<'_> {
    pub fn disk(&self) -> Option<(&'static InTreePlugin, InlineDisk)> {
        let sources = [
            (self.ebs, &InTreePlugin::EBS),
            (self.gce, &InTreePlugin::GCE),
            (self.azure, &InTreePlugin::AZURE),
            (self.cinder, &InTreePlugin::CINDER),
        ];
        let (disk, plugin) = sources.into_iter().find_map(|(disk, plugin)| Some((disk.as_ref()?, plugin)))?;
        let (handle, sharing) = match *plugin {
            // It may be spelt `aws://ZONE/vol-…`.
            InTreePlugin::EBS => (disk.id.rsplit('/').next().unwrap_or_default(), DiskSharing::Exclusive),
            InTreePlugin::GCE => (&*disk.id, disk.sharing()),
            _ => (&*disk.id, DiskSharing::Unchecked),
        };
        Some((plugin, InlineDisk { id: DiskId { driver: plugin.driver.into(), handle: handle.into() }, sharing }))
    }
}

impl DiskWire {
    fn sharing(&self) -> DiskSharing {
        if self.read_only.0 { DiskSharing::ReadOnly } else { DiskSharing::Exclusive }
    }

    /// An iSCSI or RBD disk, which no driver counts but two writers may not share.
    pub fn unmigrated(&self, plugin: &str) -> InlineDisk {
        let handle = format!("{}/{}", &*self.pool, &*self.id).into();
        InlineDisk { id: DiskId { driver: plugin.into(), handle }, sharing: self.sharing() }
    }
}
