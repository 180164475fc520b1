//! Finds the Auto Scaling groups that Bellows manages, by name and by tags.

use crate::clients::{AwsError, Clients, Fault};
use aws_sdk_autoscaling::types::{AutoScalingGroup, Filter};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// The most records, and the most names, that one DescribeAutoScalingGroups call allows.
const PAGE: usize = 100;

/// Tags that a group must all have. An empty value matches any value.
type TagSet = BTreeMap<String, String>;

#[derive(Debug, PartialEq)]
pub struct Discovery {
    /// The groups from `--nodes`, with their size limits.
    pub(crate) named: BTreeMap<String, RangeInclusive<u32>>,
    /// A group is managed if it matches any one of these.
    tag_sets: Vec<TagSet>,
}

impl Discovery {
    /// From the values of `--nodes` and `--node-group-auto-discovery`. Unless `unite` is set, a group
    /// must match all of the latter, as in upstream.
    pub fn parse(nodes: &[String], rules: &[String], unite: bool) -> Result<Self, String> {
        let named = nodes.iter().map(|spec| parse_named(spec).map_err(|cause| format!("--nodes={spec}: {cause}")));
        let tags = rules
            .iter()
            .map(|rule| parse_tags(rule).map_err(|cause| format!("--node-group-auto-discovery={rule}: {cause}")));
        let mut discovery = Self { named: named.collect::<Result<_, _>>()?, tag_sets: tags.collect::<Result<_, _>>()? };
        if !unite && !discovery.tag_sets.is_empty() {
            discovery.tag_sets = vec![discovery.tag_sets.into_iter().flatten().collect()];
        }
        // With no names and no filters, AWS would return every group in the region.
        if discovery.named.is_empty() && discovery.tag_sets.is_empty() {
            return Err("--cloud-provider=aws needs --nodes or --node-group-auto-discovery".into());
        }
        Ok(discovery)
    }

    /// It takes one query for each tag set, and one for each page of names. It fails only if all of them do.
    pub(crate) async fn list(&self, clients: &Clients) -> Result<Listing, AwsError> {
        let mut listing = Listing::default();
        for tags in &self.tag_sets {
            let filter = |(key, value): (&String, &String)| match value.as_str() {
                "" => Filter::builder().name("tag-key").values(key).build(),
                _ => Filter::builder().name(format!("tag:{key}")).values(value).build(),
            };
            listing.add(describe(clients, None, Some(tags.iter().map(filter).collect())).await)?;
        }
        let missing: Vec<String> =
            self.named.keys().filter(|name| !listing.groups.contains_key(*name)).cloned().collect();
        listing.with_named(clients, &missing).await
    }
}

#[derive(Default)]
pub(crate) struct Listing {
    pub groups: BTreeMap<String, AutoScalingGroup>,
    /// Set if a query failed, so that `groups` may be incomplete.
    pub failure: Option<AwsError>,
    has_any_answer: bool,
}

impl Listing {
    /// Adds the groups with these names, and fails if none of the listing's queries has worked.
    pub async fn with_named(mut self, clients: &Clients, names: &[String]) -> Result<Self, AwsError> {
        for names in names.chunks(PAGE) {
            self.add(describe(clients, Some(names.into()), None).await)?;
        }
        match self.failure {
            Some(error) if !self.has_any_answer => Err(error),
            _ => Ok(self),
        }
    }

    /// Fails if AWS has not been reached at all, since each further query would then wait for its own timeouts.
    fn add(&mut self, answer: Result<BTreeMap<String, AutoScalingGroup>, AwsError>) -> Result<(), AwsError> {
        match answer {
            Ok(groups) => {
                self.groups.extend(groups);
                self.has_any_answer = true;
            }
            Err(error) if error.fault == Fault::NoAnswer && !self.has_any_answer => return Err(error),
            Err(error) => self.failure = Some(error),
        }
        Ok(())
    }
}

pub(crate) async fn describe(
    clients: &Clients,
    names: Option<Vec<String>>,
    filters: Option<Vec<Filter>>,
) -> Result<BTreeMap<String, AutoScalingGroup>, AwsError> {
    let request =
        clients.scaling.describe_auto_scaling_groups().set_auto_scaling_group_names(names).set_filters(filters);
    let pages = request.max_records(PAGE as i32).into_paginator().items().send().try_collect();
    let groups = clients.call("autoscaling:DescribeAutoScalingGroups", pages).await?;
    Ok(groups.into_iter().filter_map(|group| Some((group.auto_scaling_group_name.clone()?, group))).collect())
}

fn parse_named(spec: &str) -> Result<(String, RangeInclusive<u32>), String> {
    let (bounds, name) = bellows_cloud::config::split_bounds(spec, "MIN:MAX:NAME")?;
    Ok((name.into(), bounds))
}

fn parse_tags(rule: &str) -> Result<TagSet, &'static str> {
    let items = rule.strip_prefix("asg:tag=").ok_or("expected asg:tag=KEY,KEY=VALUE")?.split(',');
    let tags: TagSet = items
        .map(|item| item.split_once('=').unwrap_or((item, "")))
        .map(|(key, value)| (key.into(), value.into()))
        .collect();
    if tags.contains_key("") { Err("a tag's key is empty") } else { Ok(tags) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(nodes: &[&str], rules: &[&str], unite: bool) -> Result<Discovery, String> {
        let owned = |texts: &[&str]| texts.iter().map(|text| text.to_string()).collect::<Vec<_>>();
        Discovery::parse(&owned(nodes), &owned(rules), unite)
    }

    #[test]
    fn several_rules_are_one_set_unless_united() {
        let rules = ["asg:tag=a,b=1", "asg:tag=b=x=y,c="];
        assert_eq!(parse(&[], &rules, false), parse(&[], &["asg:tag=a,b=x=y,c"], false));
        assert_eq!(parse(&[], &rules, true).unwrap().tag_sets.len(), 2);
    }

    #[test]
    fn a_name_may_hold_colons() {
        assert_eq!(parse(&["1:3:a:b"], &[], false).unwrap().named["a:b"], 1..=3);
    }

    #[test]
    fn refuses_what_would_match_everything_or_nothing() {
        assert!(parse(&[], &[], false).is_err());
        for rule in ["asg:tag=", "asg:tag=a,", "mig:tag=a", "asg:name=a"] {
            assert!(parse(&[], &[rule], false).unwrap_err().contains(rule));
        }
        for spec in ["3:1:a", "-1:1:a", "0:1:", "a"] {
            assert!(parse(&[spec], &[], false).unwrap_err().contains(spec));
        }
    }
}
