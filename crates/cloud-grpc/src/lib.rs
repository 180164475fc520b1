//! Clouds whose provider is a gRPC server: [`Bridge`] for `--cloud-provider=grpc`, and [`External`]
//! for upstream's `externalgrpc`. Each is a [`remote::Protocol`] under the same [`Remote`].

mod bridge;
mod external;
mod link;
mod membership;
mod options;
mod remote;
pub mod template;
pub mod transport;

pub use bridge::{Bridge, BridgeSettings, DeclaredGroup, Revision};
pub use external::External;
pub use remote::Remote;

/// Generated from `proto/`.
pub mod messages {
    include!(concat!(env!("OUT_DIR"), "/messages.rs"));

    pub use bellows::kubernetes;
    pub use clusterautoscaler::cloudprovider::v1::externalgrpc as external;
    pub use grpccloudprovider as bridge;

    pub const EXTERNAL_SERVICE: &str = "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/";
    pub const BRIDGE_PACKAGE: &str = "/grpccloudprovider.";
}
