//! The autoscalers that a live benchmark measures, and the table that compares them.

use crate::print_heading;
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Autoscaler {
    Bellows,
    /// The one that --peer names
    Peer,
    /// With its default policy, WhenEmptyOrUnderutilized
    Karpenter,
    /// With its Balanced policy
    KarpenterBalanced,
}

impl Autoscaler {
    pub fn title(self) -> &'static str {
        match self {
            Self::Bellows => "Bellows",
            Self::Peer => "Peer",
            Self::Karpenter => "Karpenter",
            Self::KarpenterBalanced => "Karpenter, Balanced",
        }
    }

    /// `None` for those that are not Karpenter, which take upstream's flags and speak externalgrpc.
    pub fn karpenter_policy(self) -> Option<&'static str> {
        match self {
            Self::Bellows | Self::Peer => None,
            Self::Karpenter => Some("WhenEmptyOrUnderutilized"),
            Self::KarpenterBalanced => Some("Balanced"),
        }
    }
}

#[derive(Clone)]
pub struct Contestant {
    pub autoscaler: Autoscaler,
    pub binary: PathBuf,
}

/// One row of a table.
pub struct Figure {
    pub name: &'static str,
    pub value: f64,
}

/// Runs the contestants in turn. The table has a column for each, and for the first one's ratio to each of the others.
pub async fn compare(
    title: &str,
    contestants: &[Contestant],
    mut run: impl AsyncFnMut(&Contestant) -> Result<Vec<Figure>>,
) -> Result<()> {
    ensure!(!contestants.is_empty(), "{title} has no autoscaler to run: Karpenter runs only in consolidate");
    let mut results = Vec::new();
    for contestant in contestants {
        results.push(run(contestant).await.with_context(|| format!("{title}, with {}", contestant.binary.display()))?);
    }
    let mut columns = vec![contestants[0].autoscaler.title()];
    columns.extend(contestants[1..].iter().flat_map(|other| [other.autoscaler.title(), "Ratio"]));
    print_heading(title, &columns);
    for (index, Figure { name, value }) in results[0].iter().enumerate() {
        print!("| {name} | {value:.2} |");
        for other in &results[1..] {
            let other = other[index].value;
            let ratio = if other == 0.0 { String::new() } else { format!("{:.3}", value / other) };
            print!(" {other:.2} | {ratio} |");
        }
        println!();
    }
    Ok(())
}
