//! Plays what runs on a real machine. Each tick compares the cluster with what should be by now,
//! so a lost call or a restart only delays things.

mod attacher;
mod chores;
mod kubelet;
mod local_disks;
mod node_life;
mod provisioner;
mod view;

use crate::machines::{Life, Machine, Machines};
use bellows_model::Str;
use chores::Chores;
use std::collections::BTreeMap;
use std::time::Duration;
use view::View;

const TICK: Duration = Duration::from_millis(200);

/// What the players look at in one tick.
struct Scene<'a> {
    view: &'a View,
    machines: &'a BTreeMap<Str, Machine>,
}

impl Scene<'_> {
    /// One of the cloud's own machines that is up.
    fn running(&self, node: &str) -> Option<&Machine> {
        self.machines.get(node).filter(|machine| matches!(machine.life, Life::Registered(_)))
    }

    fn all_running(&self) -> impl Iterator<Item = &Machine> {
        self.machines.keys().filter_map(|name| self.running(name))
    }
}

impl Machine {
    fn has_been_up_for(&self, delay: crate::config::Delay) -> bool {
        matches!(self.life, Life::Registered(since) if since.elapsed() >= delay.0)
    }
}

pub(crate) async fn play(client: kube::Client, machines: Machines) {
    let (view, watches) = View::new(&client);
    let act = async {
        view.synced().await;
        let mut chores = Chores::new(client);
        loop {
            let current = machines.lock().machines.clone();
            let scene = Scene { view: &view, machines: &current };
            node_life::plan(&scene, &machines, &mut chores);
            local_disks::plan(&scene, &mut chores);
            provisioner::plan(&scene, &mut chores);
            let attached = attacher::plan(&scene, &mut chores);
            kubelet::plan(&scene, &attached, &mut chores);
            chores.run().await;
            tokio::time::sleep(TICK).await;
        }
    };
    tokio::join!(watches, act);
}
