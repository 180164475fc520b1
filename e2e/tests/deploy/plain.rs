//! The manifests of `deploy/manifests`, one for each file of values beside them.

use crate::deploy;
use anyhow::Result;
use bellows_e2e::Scenario;
use bellows_testbed::{Setup, Tool, output_of};
use std::path::{Path, PathBuf};

fn yaml_files(folder: &str) -> Result<Vec<PathBuf>> {
    let mut files = std::fs::read_dir(deploy(folder))?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == "yaml"));
    files.sort();
    Ok(files)
}

/// Without Helm's `# Source` comments and its blank lines, which differ between its versions.
fn rendered(values: &Path) -> Result<String> {
    let mut helm = Tool::HELM.command()?;
    helm.args(["template", "bellows", "--namespace=kube-system"]).arg(deploy("chart")).arg("--values").arg(values);
    let text = output_of(&mut helm)?;
    let source = std::fs::read_to_string(values)?;
    let header = ["# Written by `cargo xtask manifests`."].into_iter().chain(source.lines().take(1));
    let body = text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with("# Source: "));
    Ok(header.chain(body).flat_map(|line| [line, "\n"]).collect())
}

#[test]
fn match_the_chart() -> Result<()> {
    let mut expected = Vec::new();
    for values in yaml_files("manifests/values")? {
        let path = deploy("manifests").join(values.file_name().unwrap());
        let text = rendered(&values)?;
        if std::env::var_os("BELLOWS_REWRITE").is_some() {
            std::fs::write(&path, &text)?;
        }
        let is_current = std::fs::read_to_string(&path).is_ok_and(|found| found == text);
        assert!(is_current, "{} is out of date: run `cargo xtask manifests`", path.display());
        expected.push(path);
    }
    assert_eq!(yaml_files("manifests")?, expected);
    Ok(())
}

#[tokio::test]
async fn are_accepted_by_the_api_server() -> Result<()> {
    Scenario::run_on_own(Setup::default(), async |s| {
        let manifests = yaml_files("manifests")?;
        assert!(!manifests.is_empty());
        for manifest in manifests {
            let mut kubectl = Tool::KUBECTL.command()?;
            kubectl.args(["apply", "--validate=strict", "--warnings-as-errors", "--kubeconfig"]).arg(&s.kubeconfig);
            let applied = output_of(kubectl.arg("--filename").arg(&manifest))?;
            assert!(applied.contains("deployment.apps/bellows"), "{applied}");
        }
        Ok(())
    })
    .await
}
