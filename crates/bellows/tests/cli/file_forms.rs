//! Files as people really have them give the same plan as clean ones.

use crate::{case_folder, dry_run, objects_of, plan_of, with_stdin};
use serde_json::{Value, json};
use std::io::Write;

const CASES: [&str; 3] = ["local-learned-from-members", "down-shared-budget", "fit-daemonset-overhead"];

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect()
}

/// As the API serves them: a list for each kind, whose items do not say what they are.
fn typed_lists(objects: &[Value]) -> Vec<Value> {
    let list = |same_kind: &[Value]| {
        let mut items = same_kind.to_vec();
        for item in &mut items {
            item.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion");
        }
        json!({"apiVersion": same_kind[0]["apiVersion"], "items": items, "kind": format!("{}List", same_kind[0]["kind"].as_str().unwrap())})
    };
    objects.chunk_by(|a, b| a["kind"] == b["kind"]).map(list).collect()
}

fn forms(yaml: &str, objects: &[Value]) -> Vec<(&'static str, Vec<u8>)> {
    let list = json!({"apiVersion": "v1", "items": objects, "kind": "List"});
    let pretty = |values: &[Value], between: &str| {
        values.iter().map(|value| format!("{value:#}")).collect::<Vec<_>>().join(between)
    };
    let log = "\n==== START logs for container a of pod b/c ====\n{\"not\": json\n==== END logs for container a of pod b/c ====\n";
    let other_kinds = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: a}\n---\napiVersion: example.com/v1\nkind: Node\nmetadata: {name: b}\n";
    let dumped = "\nCluster info dumped to standard output\n";
    let definitions =
        json!({"metadata": {}, "items": [{"metadata": {"name": "a"}, "spec": {"group": "b", "names": {}}}]});
    let repeats = "---\n- {apiVersion: example.com/v1, kind: Node, spec: {a: 1, a: 2}}\n\
                   ---\nspec: {a: 1, a: 2}\nspec: {}\nkind: Widget\n\
                   ---\nitems: [{spec: {a: 1, a: 2}}]\nkind: WidgetList\n";
    vec![
        ("an older cluster-info dump", (pretty(&typed_lists(objects), log) + dumped).into()),
        ("an older cluster-info dump in YAML", format!("{yaml}{dumped}").into()),
        ("a list of CRDs without kinds", format!("{definitions}\n{list}").into()),
        ("repeated keys in custom resources", format!("{yaml}{repeats}").into()),
        ("a JSON List", format!("{list:#}").into()),
        ("a YAML List", serde_saphyr::to_string(&list).unwrap().into()),
        ("typed lists", pretty(&typed_lists(objects), "\n").into()),
        ("typed YAML lists", serde_saphyr::to_string_multiple(&typed_lists(objects)).unwrap().into()),
        ("cluster-info dump", pretty(&typed_lists(objects), log).into()),
        ("concatenated JSON", pretty(objects, "").into()),
        ("a JSON array", json!(objects).to_string().into()),
        ("JSON documents in a YAML stream", pretty(objects, "\n---\n").into()),
        ("gzip", gzip(yaml.as_bytes())),
        ("gzipped UTF-16 JSON", gzip(&utf16(&list.to_string(), u16::to_le_bytes))),
        ("CRLF", yaml.replace('\n', "\r\n").into()),
        ("a BOM", format!("\u{feff}{yaml}").into()),
        ("UTF-16LE with CRLF", utf16(&yaml.replace('\n', "\r\n"), u16::to_le_bytes)),
        ("UTF-16BE", utf16(yaml, u16::to_be_bytes)),
        (
            "empty documents",
            format!("# A comment\n---\n{}\n---\n", yaml.replace("---\n", "---\n# nothing\n---\nnull\n---\n")).into(),
        ),
        (
            "numbers for strings",
            yaml.replace("cpu: '4'", "cpu: 4").replace("cpu: 500m", "cpu: 0.5").replace("'58'", "58").into(),
        ),
        (
            "other quantity spellings",
            yaml.replace("256Mi", "268435456").replace("500m", "5e-1").replace("16Gi", "16384Mi").into(),
        ),
        ("no namespace", yaml.replace("\n  namespace: default\n", "\n").into()),
        ("kinds that play no part", format!("{yaml}{other_kinds}").into()),
        ("everything twice", format!("{yaml}---\n{yaml}").into()),
    ]
}

#[test]
fn every_form_gives_the_same_plan() {
    for case in CASES.map(case_folder) {
        let (cluster, cloud) = (case.join("cluster.yaml"), case.join("cloud.yaml"));
        let expected = plan_of(dry_run(&cluster, &cloud).output().unwrap());
        for (form, bytes) in forms(&std::fs::read_to_string(&cluster).unwrap(), &objects_of(&cluster)) {
            let output = with_stdin(&mut dry_run("-".as_ref(), &cloud), &bytes);
            assert!(output.status.success(), "{form}: {}", String::from_utf8_lossy(&output.stderr));
            assert_eq!(plan_of(output), expected, "{form} of {}", case.display());
        }
    }
}

#[test]
fn a_folder_is_read_whole_and_its_other_files_are_left() {
    let (case, folder) = (case_folder(CASES[0]), tempfile::tempdir().unwrap());
    std::fs::create_dir(folder.path().join("default")).unwrap();
    std::fs::write(folder.path().join("default/logs.txt"), "{ not: [a manifest").unwrap();
    for (index, object) in objects_of(&case.join("cluster.yaml")).iter().enumerate() {
        let (name, bytes) = match index % 3 {
            0 => ("json", object.to_string().into()),
            1 => ("yml", serde_saphyr::to_string(object).unwrap().into()),
            _ => ("json.gz", gzip(object.to_string().as_bytes())),
        };
        std::fs::write(folder.path().join(format!("{}{index}.{name}", ["", "default/"][index % 2])), bytes).unwrap();
    }
    let plan = |snapshot| plan_of(dry_run(snapshot, &case.join("cloud.yaml")).output().unwrap());
    assert_eq!(plan(folder.path()), plan(&case.join("cluster.yaml")));
}

#[test]
fn the_cloud_file_may_come_from_powershell_too() {
    let case = case_folder(CASES[0]);
    let (cluster, cloud) = (case.join("cluster.yaml"), case.join("cloud.yaml"));
    let text = utf16(&std::fs::read_to_string(&cloud).unwrap().replace('\n', "\r\n"), u16::to_le_bytes);
    assert_eq!(
        plan_of(with_stdin(&mut dry_run(&cluster, "-".as_ref()), &text)),
        plan_of(dry_run(&cluster, &cloud).output().unwrap())
    );
}
