//! Only the holder of the Lease writes (promise 7), and a dry run never does (promise 9).

use crate::Safeguard;
use crate::process::Role;
use crate::world::World;

impl World {
    pub fn check_is_not_dry_run(&mut self, process: &str, action: &str) {
        if self.processes[process].role == Role::DryRun {
            self.violate(format!("promise 9: a dry run tried to {action}"));
        }
    }

    pub fn check_may_write(&mut self, process: &str, action: &str) {
        // Its request never leaves.
        if self.processes[process].is_killed() {
            return;
        }
        self.check_is_not_dry_run(process, action);
        if !self.holds_lease(process) && !self.lacks(Safeguard::Lease) {
            self.violate(format!("promise 7: {process} tried to {action} without the Lease"));
        }
    }
}
