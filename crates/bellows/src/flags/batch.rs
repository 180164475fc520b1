//! The flags for ProvisioningRequests and CapacityBuffers.

use super::values::Switch;
use bellows_plan::BatchOptions;

#[derive(Debug, clap::Args)]
pub struct BatchFlags {
    /// Serve ProvisioningRequests of the classes check-capacity and best-effort-atomic-scale-up
    #[arg(long, default_value = "false")]
    enable_provisioning_requests: Switch,
    /// Serve only the check-capacity requests whose processorInstance parameter is this
    #[arg(long, value_name = "NAME")]
    check_capacity_processor_instance: Option<String>,
    /// Work out each CapacityBuffer's pods from its spec, and write its status
    #[arg(long, default_value = "false")]
    capacity_buffer_controller_enabled: Switch,
    /// Keep room for CapacityBuffers
    #[arg(long, default_value = "false")]
    capacity_buffer_pod_injection_enabled: Switch,
}

impl BatchFlags {
    pub fn options(&self) -> BatchOptions {
        BatchOptions {
            serves_requests: self.enable_provisioning_requests.is_on(),
            processor_instance: self.check_capacity_processor_instance.as_deref().unwrap_or_default().into(),
            controls_buffers: self.capacity_buffer_controller_enabled.is_on(),
            injects_buffers: self.capacity_buffer_pod_injection_enabled.is_on(),
        }
    }

    pub fn log_notes(&self) {
        let options = self.options();
        if options.controls_buffers && !options.injects_buffers {
            tracing::warn!(
                "no room is kept for CapacityBuffers, since --capacity-buffer-pod-injection-enabled is false"
            );
        }
    }
}
