//! The formats in which a plan is printed.

use crate::{case_folder, dry_run, plan_of, with_stdin};
use serde_json::Value;

fn printed(case: &str, format: &str) -> String {
    let case = case_folder(case);
    let output = dry_run(&case.join("cluster.yaml"), &case.join("cloud.yaml")).args(["-o", format]).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_table_says_which_nodes_are_added_and_for_which_pods() {
    let expected = "\
Scale up
  GROUP  NODES  ZONE        FOR PODS
  nvme   +2     us-east-1a  default/db-0, default/db-1, default/db-2

2 nodes to add, 0 to remove, 0 kept; 0 pods waiting, 0 unschedulable.
The scale-up costs 0.68/h and the scale-down saves 0.00/h.
The cluster costs 0.00/h now and 0.68/h after the plan.
--consolidate would save nothing more.
";
    assert_eq!(printed("local-from-zero", "table"), expected);
}

#[test]
fn yaml_says_what_json_says() {
    let mut yaml: Value = serde_saphyr::from_str(&printed("down-pods-that-block", "yaml")).unwrap();
    let mut json: Value = serde_json::from_str(&printed("down-pods-that-block", "json")).unwrap();
    assert!(yaml["stats"].take().is_object() && json["stats"].take().is_object());
    assert_eq!(yaml, json);
}

#[test]
fn a_hostile_name_stays_text() {
    let node = br#"{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a\u001b[2J\nb"}}"#;
    let mut command = dry_run("-".as_ref(), &case_folder("local-from-zero/cloud.yaml"));
    assert_eq!(plan_of(with_stdin(&mut command, node))["kept"][0]["node"], "a\u{1b}[2J\nb");
    let table = String::from_utf8(with_stdin(command.arg("--output=table"), node).stdout).unwrap();
    assert!(table.contains(r"a\u{1b}[2J\nb") && !table.contains('\u{1b}'), "{table}");
}
