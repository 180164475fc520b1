//! What Bellows reads from the API server besides its watches must follow its removals and the cluster's changes,
//! and not the cluster's size.

use crate::world::World;

/// For each taint and each request to delete: several live checks, each a few calls and one node's pods, and
/// retries while a fault lasts. One list of a scenario's idle claims is several times this.
const OBJECTS_PER_ATTEMPT: usize = 200;
/// A change is read again by each live check until the watch has delivered it.
const OBJECTS_PER_CHANGE: usize = 5;

#[derive(Default)]
pub(crate) struct ReadCounts {
    objects: usize,
    /// Taints for deletion, and requests to delete an instance.
    pub removal_attempts: usize,
}

impl World {
    /// An empty answer counts as one object, so that polling counts too.
    pub fn count_read(&mut self, objects: usize) {
        self.reads.objects += objects.max(1);
        let ReadCounts { objects, removal_attempts } = self.reads;
        let changes = self.api.change_count() - self.scenario.idle_claims as usize;
        let budget = (removal_attempts + 1) * OBJECTS_PER_ATTEMPT + changes * OBJECTS_PER_CHANGE;
        if objects > budget && self.violation.is_none() {
            self.violate(format!(
                "read budget: {objects} objects were read for {removal_attempts} attempts to remove a node and {changes} changes"
            ));
        }
    }
}
