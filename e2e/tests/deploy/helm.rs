//! Runs Helm on the chart.

use anyhow::Result;
use bellows_e2e::{manifests, name_of};
use bellows_testbed::{Tool, output_of};
use serde_json::Value;
use std::path::Path;

/// `args` come before the chart's path.
pub fn helm(args: &[&str], values: &Value) -> Result<String> {
    helm_on(&crate::deploy("chart"), args, values)
}

fn helm_on(chart: &Path, args: &[&str], values: &Value) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, values.to_string())?;
    output_of(Tool::HELM.command()?.args(args).arg(chart).arg("--values").arg(file.path()))
}

pub fn render(values: &Value) -> Result<Vec<Value>> {
    manifests::read(&helm(&["template", "bellows", "--namespace=scaling"], values)?)
}

/// Installs or upgrades.
pub fn install(kubeconfig: &Path, namespace: &str, release: &str, values: &Value) -> Result<()> {
    install_chart(&crate::deploy("chart"), kubeconfig, namespace, release, values)
}

pub fn install_chart(chart: &Path, kubeconfig: &Path, namespace: &str, release: &str, values: &Value) -> Result<()> {
    let kubeconfig = format!("--kubeconfig={}", kubeconfig.display());
    helm_on(chart, &["upgrade", "--install", &kubeconfig, "--namespace", namespace, release], values)?;
    Ok(())
}

pub fn uninstall_all(kubeconfig: &Path, namespace: &str) -> Result<()> {
    let in_the_namespace = |args: &[&str]| {
        output_of(Tool::HELM.command()?.args(args).args(["--namespace", namespace, "--kubeconfig"]).arg(kubeconfig))
    };
    for release in in_the_namespace(&["list", "--short"])?.lines() {
        in_the_namespace(&["uninstall", release])?;
    }
    Ok(())
}

#[track_caller]
pub fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind && name_of(object) == name);
    found.unwrap_or_else(|| panic!("no {kind} {name} was rendered"))
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn container(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["containers"][0]
}

pub fn args(deployment: &Value) -> Vec<&str> {
    items(&container(deployment)["args"]).filter_map(Value::as_str).collect()
}

/// Values that switch on every part of the chart that an install on AWS can have.
pub fn everything() -> Value {
    manifests::read(include_str!("everything.yaml")).unwrap().remove(0)
}
