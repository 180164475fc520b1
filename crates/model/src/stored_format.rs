//! Pins the serde names that saved snapshots and stored templates use. The fixture spells each field and variant.
//!
//! A renamed field with a default would otherwise be lost without an error. Add new names to the fixture, and never
//! change those that are there.

use crate::{Inventory, NodeGroupSpec, Object, PodShape};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const FIXTURE: &str = include_str!("../fixtures/stored-names.json");

/// Reads one part of the fixture as a `T`, writes it again, and checks that none of it was lost.
fn assert_round_trip<T: Serialize + DeserializeOwned>(part: &str) -> T {
    let fixture: Value = serde_json::from_str(FIXTURE).unwrap();
    let value: T = serde_json::from_value(fixture[part].clone()).unwrap();
    assert_contains(&serde_json::to_value(&value).unwrap(), &fixture[part], part);
    value
}

/// `written` may have more fields than `stored`, since new ones can be added.
fn assert_contains(written: &Value, stored: &Value, path: &str) {
    match stored {
        Value::Object(fields) => {
            for (name, field) in fields {
                assert_contains(&written[name], field, &format!("{path}.{name}"));
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                assert_contains(&written[index], item, &format!("{path}[{index}]"));
            }
        }
        scalar => assert_eq!(written, scalar, "{path}"),
    }
}

#[test]
fn objects_and_pod_shapes_keep_their_names() {
    assert_round_trip::<Vec<Object>>("objects");
    assert_round_trip::<Vec<PodShape>>("shapes");
}

#[test]
fn an_inventory_keeps_its_names_and_survives_a_round_trip() {
    let inventory = assert_round_trip::<Inventory>("inventory");
    let json = serde_json::to_string(&inventory).unwrap();
    assert_eq!(serde_json::from_str::<Inventory>(&json).unwrap(), inventory);
}

#[test]
fn an_autoprovisioned_group_keeps_its_name() {
    let spec = NodeGroupSpec { machine_type: "M5.large".into(), labels: [("a", "b")].into_iter().collect() };
    assert_eq!(spec.group_name(), "bellows-auto-m5-large-24498d");
    assert!(NodeGroupSpec::is_name_for(&spec.group_name(), "M5.large"));
}
