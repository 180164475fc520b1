//! What the workloads of a generated week ask for: services that follow the day and are rolled out, and batch jobs.

use crate::apps::{App, Constraint};
use fastrand::Rng;
use std::f64::consts::TAU;

const DAY_SECONDS: u32 = 24 * 3600;
pub const WEEK_SECONDS: u32 = 7 * DAY_SECONDS;
const SERVICE_PODS: [u32; 8] = [100, 250, 250, 500, 500, 1000, 1500, 2000];
/// What the services request for each node, on average. A node has sixteen cores.
const MILLICORES_PER_NODE: usize = 13_400;
/// How far a service's replicas swing around their mean in a day.
const DAILY_SWING: f64 = 0.15;
const SCALING_INTERVAL: usize = 300;
const ROLLOUTS_PER_SERVICE: usize = 3;
const SECONDS_PER_ROLLOUT_STEP: u32 = 10;

/// What happens to one pod. Each names its app by its position in [`Demand::apps`].
#[derive(Clone, Copy)]
pub enum Change {
    Start(usize),
    StopNewest(usize),
    StopOldest(usize),
}

#[derive(Default)]
pub struct Demand {
    pub apps: Vec<App>,
    /// By app that is a service: its replicas at the start. The apps after these are jobs.
    pub first_replicas: Vec<usize>,
    /// Each with its second, in order.
    pub changes: Vec<(u32, Change)>,
}

impl Demand {
    /// Jobs make up the starts that the services leave.
    pub fn new(nodes: usize, starts: usize, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut demand = Self::default();
        let mut millicores = 0;
        while millicores < nodes * MILLICORES_PER_NODE {
            let app = App::random(format!("service-{}", demand.apps.len()), &SERVICE_PODS, &mut rng);
            let app = app.with_random_constraint(&mut rng);
            let replicas = if app.constraint == Constraint::HasVolume { rng.usize(3..12) } else { rng.usize(5..70) };
            millicores += app.millicores as usize * replicas;
            demand.add_service(app, replicas, &mut rng);
        }
        let mut starts_left = starts.saturating_sub(demand.starts());
        while starts_left > 0 {
            let pods = rng.usize(1..12).min(starts_left);
            starts_left -= pods;
            demand.add_job(pods, &mut rng);
        }
        demand.changes.sort_by_key(|(second, _)| *second);
        demand
    }

    pub fn starts(&self) -> usize {
        self.changes.iter().filter(|(_, change)| matches!(change, Change::Start(_))).count()
    }

    fn add_service(&mut self, app: App, mean_replicas: usize, rng: &mut Rng) {
        let index = self.apps.len();
        let is_stateful = app.constraint == Constraint::HasVolume;
        self.apps.push(app);
        self.first_replicas.push(mean_replicas);
        for _ in 0..ROLLOUTS_PER_SERVICE {
            let start = rng.u32(1..WEEK_SECONDS - 3600);
            for step in 0..mean_replicas as u32 {
                let second = start + step * SECONDS_PER_ROLLOUT_STEP;
                self.changes.extend([(second, Change::StopOldest(index)), (second + 1, Change::Start(index))]);
            }
        }
        if is_stateful {
            return;
        }
        let mut replicas = mean_replicas;
        for second in (rng.u32(1..SCALING_INTERVAL as u32)..WEEK_SECONDS).step_by(SCALING_INTERVAL) {
            let load = 1.0 + DAILY_SWING * (TAU * f64::from(second) / f64::from(DAY_SECONDS)).sin();
            let wanted = (mean_replicas as f64 * load).round() as usize;
            let change = if wanted > replicas { Change::Start(index) } else { Change::StopNewest(index) };
            self.changes.extend(std::iter::repeat_n((second, change), wanted.abs_diff(replicas)));
            replicas = wanted;
        }
    }

    fn add_job(&mut self, pods: usize, rng: &mut Rng) {
        let index = self.apps.len();
        self.apps.push(App::random(format!("job-{index}"), &[1000, 2000, 4000], rng));
        let start = rng.u32(1..WEEK_SECONDS - 3600);
        for _ in 0..pods {
            self.changes.push((start, Change::Start(index)));
            self.changes.push((start + rng.u32(180..3600), Change::StopOldest(index)));
        }
    }
}
