//! Makes the pods of an object whose kind has a rule, as its operator would.

use super::SimulatedCluster;
use super::controller::{Naming, PodSet};
use super::manifests::{ManifestContext, parse_count};
use super::pods::{ClaimTemplate, POD_NAME};
use bellows_decode::files::Manifest;
use bellows_model::{
    ClaimRule, Expression, ExpressionScope, Kind, Object, ObjectKey, Owner, Pod, PodGroup, PodGroupRef, PodSetRule,
    Str, WorkloadKind,
};
use serde_json::{Value, json};
use std::sync::Arc;

/// In a selector, it matches any value of the label.
const ANY_VALUE: &str = "*";

pub(super) struct OperatorObject<'a> {
    pub rule: &'a WorkloadKind,
    pub key: &'a ObjectKey,
    pub manifest: &'a Manifest,
    /// Null if the rule names none, or it is not among the manifests.
    pub related: &'a Manifest,
}

impl<'a> OperatorObject<'a> {
    fn kind(&self) -> &str {
        self.manifest["kind"].as_str().unwrap_or_default()
    }

    pub(super) fn title(&self) -> String {
        format!("{} {}", self.kind(), self.key)
    }

    pub(super) fn scope(&self) -> Vec<(&'a str, &'a Value)> {
        vec![("metadata", &self.manifest["metadata"]), ("spec", &self.manifest["spec"]), ("related", self.related)]
    }

    fn as_owner(&self) -> Owner {
        let api_version = self.manifest["apiVersion"].as_str().unwrap_or_default();
        Owner::from_reference(api_version, self.kind().into(), self.key.name.clone())
    }
}

impl SimulatedCluster {
    pub(super) fn apply_operator_object(
        &mut self,
        object: &OperatorObject,
        context: &ManifestContext,
    ) -> Result<(), String> {
        let scope = object.scope();
        for gap in &object.rule.leaves_out {
            if let Some(message) = gap.text(&scope)? {
                self.leave_out(&object.title(), message);
            }
        }
        let minimum = object.rule.gang.as_ref().map_or(Ok(Value::Null), |gang| gang.evaluate(&scope))?;
        let is_gang = !minimum.is_null();
        let mut pods = 0usize;
        let mut has_items = false;
        for rule in &object.rule.pods {
            for (key, item) in items(rule.for_each.as_ref(), &scope)? {
                has_items = true;
                let scope = [&scope[..], &[("key", &key), ("item", &item)]].concat();
                if applies(rule.when.as_ref(), &scope)? {
                    pods = pods.saturating_add(self.apply_pod_set(object, rule, &scope, is_gang, context)?);
                }
            }
        }
        if is_gang {
            let minimum = if minimum == "all" { Some(pods) } else { parse_count("the gang's minimum", &minimum)? };
            let min_members = u32::try_from(minimum.unwrap_or(0)).unwrap_or(u32::MAX);
            let group = PodGroup { key: object.key.clone(), min_members, ..PodGroup::default() };
            self.store.apply(Object::PodGroup(Kind::PodGroup, group));
        }
        if !has_items && !object.rule.pods.is_empty() {
            self.leave_out(&object.title(), "it lists no pods where its kind has them".into());
        }
        Ok(())
    }

    /// Returns how many pods the set is to have.
    fn apply_pod_set(
        &mut self,
        object: &OperatorObject,
        rule: &PodSetRule,
        scope: &ExpressionScope,
        is_gang: bool,
        context: &ManifestContext,
    ) -> Result<usize, String> {
        let mut key = object.key.clone();
        if let Some(name) = &rule.name {
            key.name = name.text(scope)?.ok_or("a field that its pods are named after is missing")?.into();
        }
        let title = if key == *object.key { object.title() } else { format!("{} ({})", object.title(), key.name) };

        let selector = selector(rule, scope)?;
        let owner = object.as_owner();
        let existing = self.existing_pods(&key.namespace, |pod| {
            if selector.is_empty() { pod.shape.owner.as_ref() == Some(&owner) } else { is_selected(pod, &selector) }
        });
        let running = if existing.is_empty() { Value::Null } else { existing.len().into() };
        let scope = [scope, &[("running", &running)]].concat();
        let replicas = count("replicas", rule.replicas.as_ref(), &scope)?;
        let pods_per_replica = count("pods per replica", rule.pods_per_replica.as_ref(), &scope)?;
        let (Some(replicas), Some(pods_per_replica)) = (replicas, pods_per_replica) else {
            self.leave_out(&object.title(), format!("the count of the pods {} is missing", key.name));
            return Ok(0);
        };
        let (replicas, scaled_by) = context.autoscalers.bound(object.kind(), object.key, replicas);

        let mut template = merge_layers(rule.template.evaluate(&scope)?);
        if template["spec"]["containers"].is_null() {
            self.leave_out(&object.title(), format!("the template of the pods {} is missing", key.name));
            return Ok(0);
        }
        let sibling = existing.first().map(Arc::as_ref);
        add_labels(&mut template, &selector, sibling);
        let owner = sibling.and_then(|pod| pod.shape.owner.clone()).unwrap_or(owner);
        let mut new_pod = self.admit_pod(&key, &template, Some(owner), &context.priority_classes, sibling)?;
        if is_gang && new_pod.shape.pod_group.is_none() {
            let name = object.key.name.clone();
            let reference = PodGroupRef { kind: Kind::PodGroup, name, part: None, replica: None, task: None };
            Arc::make_mut(&mut new_pod.shape).pod_group = Some(Box::new(reference));
        }
        let count = if rule.suspended.holds(&scope)? { 0 } else { replicas.saturating_mul(pods_per_replica) };
        self.reconcile(&PodSet {
            title,
            key,
            existing,
            count,
            scaled_by,
            new_pod,
            claims: claim_templates(&rule.claims, &scope)?,
            naming: Naming::Kept { start: rule.first_ordinal as usize },
            rolls_out_changes: true,
        })?;
        Ok(count)
    }
}

pub(super) fn applies(when: Option<&Expression>, scope: &ExpressionScope) -> Result<bool, String> {
    when.map_or(Ok(true), |condition| condition.holds(scope))
}

/// The keys and items of a `forEach`. A rule that has none applies once.
fn items(for_each: Option<&Expression>, scope: &ExpressionScope) -> Result<Vec<(Value, Value)>, String> {
    let Some(for_each) = for_each else { return Ok(vec![(Value::Null, Value::Null)]) };
    match for_each.evaluate(scope)? {
        Value::Null => Ok(Vec::new()),
        Value::Array(items) => Ok(items.into_iter().enumerate().map(|(index, item)| (index.into(), item)).collect()),
        Value::Object(fields) => Ok(fields.into_iter().map(|(key, item)| (key.into(), item)).collect()),
        other => Err(format!("{other} is neither a list nor a map")),
    }
}

/// One if the rule has no such count, and `None` if it has and the manifest lacks it.
fn count(name: &str, rule: Option<&Expression>, scope: &ExpressionScope) -> Result<Option<usize>, String> {
    match rule {
        Some(expression) => parse_count(name, &expression.evaluate(scope)?),
        None => Ok(Some(1)),
    }
}

fn selector(rule: &PodSetRule, scope: &ExpressionScope) -> Result<Vec<(String, String)>, String> {
    let Some(expression) = &rule.selector else { return Ok(Vec::new()) };
    let Value::Object(labels) = merge_layers(expression.evaluate(scope)?) else { return Ok(Vec::new()) };
    let as_text = |value: Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    Ok(labels.into_iter().map(|(key, value)| (key, as_text(value))).collect())
}

fn is_selected(pod: &Pod, selector: &[(String, String)]) -> bool {
    selector.iter().all(|(key, wanted)| pod.labels.get(key).is_some_and(|value| wanted == ANY_VALUE || value == wanted))
}

/// Where any value matches, the new pods take a running pod's. `matchLabelKeys` can copy it into affinity and spread
/// selectors, and an unchanged template would otherwise differ from the running pods.
fn add_labels(template: &mut Value, selector: &[(String, String)], sibling: Option<&Pod>) {
    for (key, value) in selector {
        let running = sibling.and_then(|pod| pod.labels.get(key));
        let value = if value == ANY_VALUE { running.map_or("new", Str::as_str) } else { value };
        merge(template, json!({"metadata": {"labels": {key: value}}}));
    }
}

fn claim_templates(rules: &[ClaimRule], scope: &ExpressionScope) -> Result<Vec<ClaimTemplate>, String> {
    let pod = Value::from(POD_NAME);
    let mut claims = Vec::new();
    for rule in rules {
        for (key, item) in items(rule.for_each.as_ref(), scope)? {
            let mut scope = [scope, &[("pod", &pod)]].concat();
            if rule.for_each.is_some() {
                scope.extend([("key", &key), ("item", &item)]);
            }
            if !applies(rule.when.as_ref(), &scope)? {
                continue;
            }
            let name = rule.name.text(&scope)?.ok_or("a field that a claim is named after is missing")?;
            let claim = ClaimTemplate::new(name.clone(), &merge_layers(rule.spec.evaluate(&scope)?));
            claims.push(claim.map_err(|cause| format!("claim {name}: {cause}"))?);
        }
    }
    Ok(claims)
}

/// A list's items are laid over each other, the later over the earlier. Any other value stays as it is.
fn merge_layers(value: Value) -> Value {
    let Value::Array(layers) = value else { return value };
    let mut merged = Value::Null;
    for layer in layers {
        merge(&mut merged, layer);
    }
    merged
}

/// As operators patch their pods: maps merge by key, lists by their items' `name`, and other items are appended.
fn merge(base: &mut Value, layer: Value) {
    match (base, layer) {
        (_, Value::Null) => {}
        (Value::Object(fields), Value::Object(changes)) => {
            for (key, change) in changes {
                merge(fields.entry(key).or_insert(Value::Null), change);
            }
        }
        (Value::Array(items), Value::Array(changes)) => {
            for change in changes {
                let name = &change["name"];
                match items.iter_mut().find(|item| !name.is_null() && item["name"] == *name) {
                    Some(item) => merge(item, change),
                    None => items.push(change),
                }
            }
        }
        (base, layer) => *base = layer,
    }
}
