//! The cluster's GPUs, as `--gpu-total` counts them.

use crate::Options;
use bellows_model::{Node, keys};

/// For each `--gpu-total`, how many GPUs of its type a node has.
pub(crate) fn counts<'a>(node: &'a Node, options: &'a Options) -> impl Iterator<Item = i64> + 'a {
    options.gpu_total.iter().map(|(kind, _)| {
        let is_of_kind = |(resource, _): &(&bellows_model::Str, i64)| {
            *resource == kind || keys::GPU_TYPES.iter().any(|key| node.labels.get(key) == Some(kind))
        };
        node.allocatable.gpu().filter(is_of_kind).map_or(0, |(_, count)| count)
    })
}

pub(crate) fn add(totals: &mut Vec<i64>, node: &Node, times: i64, options: &Options) {
    totals.resize(options.gpu_total.len(), 0);
    totals
        .iter_mut()
        .zip(counts(node, options))
        .for_each(|(total, count)| *total = total.saturating_add(count.saturating_mul(times)));
}

/// The flag that `times` more such nodes would break.
pub(crate) fn broken_limit(totals: &[i64], node: &Node, times: i64, options: &Options) -> Option<String> {
    let mut limits = options.gpu_total.iter().zip(counts(node, options)).enumerate();
    limits.find_map(|(index, ((kind, bounds), count))| {
        let total = totals.get(index).unwrap_or(&0).saturating_add(count.saturating_mul(times));
        let is_broken = if times > 0 { total > *bounds.end() } else { total < *bounds.start() };
        (count > 0 && is_broken)
            .then(|| format!("--gpu-total of {} {kind}", if times > 0 { bounds.end() } else { bounds.start() }))
    })
}
