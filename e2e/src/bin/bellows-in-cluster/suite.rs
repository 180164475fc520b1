//! Chooses and runs the tests for a cluster with a real node.

use anyhow::{Result, ensure};
use bellows_testbed::{output_of, run};
use std::path::Path;
use std::process::Command;

/// Some of the tests of one test program.
pub struct Suite<'a> {
    program: &'static str,
    args: Vec<&'a str>,
}

impl<'a> Suite<'a> {
    /// The suites in which `filter` is part of a test's name. It is an error if there is none.
    pub fn matching(filter: &'a str, has_kube_proxy: bool) -> Result<Vec<Self>> {
        // One at a time, since every Bellows and fake cloud sees the whole cluster.
        let mut in_cluster =
            Self { program: "deploy", args: vec!["--ignored", "--nocapture", "--test-threads=1", filter] };
        if !has_kube_proxy {
            eprintln!("This cluster has no kube-proxy, so the test of a Service's address is left out");
            in_cluster.args.push("--skip=through_kube_proxy");
        }
        let mut suites = Vec::new();
        for suite in [in_cluster, Self { program: "e2e", args: vec![filter] }] {
            if output_of(suite.command().arg("--list"))?.lines().any(|line| line.ends_with(": test")) {
                suites.push(suite);
            }
        }
        ensure!(!suites.is_empty(), "no test for this cluster has {filter:?} in its name");
        Ok(suites)
    }

    pub fn run(&self, kubeconfig: &Path) -> Result<()> {
        run(self.command().env("BELLOWS_E2E_KUBECONFIG", kubeconfig))
    }

    fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO"));
        command.args(["test", "--workspace", "--test", self.program, "--"]).args(&self.args);
        command
    }
}
