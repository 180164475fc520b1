//! The thresholds and work limits of the packing strategies, each with its reason.
//!
//! Limits count steps and filter checks, never time, so that the same input always gives the same plan.

pub(super) struct PackingTuning {
    /// The most filter checks spent on trying other greedy packings, and again on replaying a packing to test whether
    /// it holds without one of its nodes. Both only polish a packing that is already valid.
    pub search_budget: u64,
    /// How many filter checks one placement counts as against `search_budget`, for its bookkeeping and rollback.
    pub checks_per_placement: u64,
    /// The most rounds of planning nodes and then validating spread constraints. A node in a new domain can put placed
    /// pods in violation, and those need more nodes, so without a limit this might not end.
    pub max_greedy_rounds: usize,
    /// From this many nodes, a cutting-stock packing is near enough to the best that other packings are not worth the
    /// time. It loses mainly by rounding up to whole nodes, which is a small part of so large a scale-up.
    pub large_scale_up_nodes: usize,
    /// No packing is used that costs more than this multiple of the greedy one. It is well above
    /// `average_pod_tolerance`, so that a burst may cost somewhat more on paper, and it is judged, not measured.
    pub wide_margin: f64,
    /// The part of its proposed placements that the filters must accept for the cutting-stock model, which sees only
    /// sizes, to count as a good model of the pods.
    pub min_confirmed_fraction: f64,
    /// From this many pods, demand in a live cluster is a burst. With fewer, a node gets too few pods for their sum to
    /// resemble the average pod. The live `burst` benchmark, with 3,000 pods, is the only measurement behind this.
    pub burst_pods: usize,
    /// Pods are treated as part of a burst only if they fill this many nodes of a template. The last node may be nearly
    /// empty, and at this count that costs no more than `average_pod_tolerance` allows.
    pub burst_nodes: f64,
    /// In a burst, templates that hold the average pod at up to this multiple of the lowest cost stay in the search,
    /// for the pods that pack badly on the cheapest.
    pub average_pod_tolerance: f64,
    /// The most cutting-stock searches. Another is needed when a group reaches its maximum size, or when the filters
    /// reject a proposed placement. What is left after the last goes to the greedy strategy.
    pub max_searches: usize,
    /// The most item types in a search. A simplex pivot takes time in proportion to the square of their number.
    pub max_item_types: usize,
    /// While there are too many item types, requests within each of these ratios in turn count as one size.
    pub size_ratios: [f64; 7],
    /// A pattern enters the simplex basis only if its value is this multiple of its cost. So the search stops within
    /// 0.2% of the best that it can find, and spends no steps on smaller gains.
    pub min_pattern_gain: f64,
    /// Step limits for the knapsack search for new patterns. Shallow searches find most patterns, and the next limit is
    /// used once they find none.
    pub knapsack_steps: [u32; 3],
    /// The knapsack step limit in the greedy cover, which runs a search for each pattern that it uses.
    pub greedy_cover_steps: u32,
    /// Steps for one linear relaxation, which come to some 15 ms.
    pub relaxation_steps: u64,
}

pub(super) const TUNING: PackingTuning = PackingTuning {
    search_budget: 300_000,
    checks_per_placement: 4,
    max_greedy_rounds: 8,
    large_scale_up_nodes: 200,
    wide_margin: 1.25,
    min_confirmed_fraction: 0.8,
    burst_pods: 200,
    burst_nodes: 10.0,
    average_pod_tolerance: 1.1,
    max_searches: 4,
    max_item_types: 160,
    size_ratios: [1.0, 1.1, 1.2, 1.3, 1.45, 1.7, 2.0],
    min_pattern_gain: 1.002,
    knapsack_steps: [100, 600, 4000],
    greedy_cover_steps: 600,
    relaxation_steps: 1_200_000,
};
