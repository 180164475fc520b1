//! What selectors say, and which names they read.

use bellows_model::{AttributeValue, Device, DeviceCapacity};
use bellows_selector::Selector;

use crate::{DRIVER, device, evaluate, expand};

/// Each line's expected answer and its expression.
pub fn table() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = include_str!("answers.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.filter_map(|line| line.split_once(' ')).map(|(expected, text)| (expected, text.trim_start()))
}

#[test]
fn the_answers_are_those_of_kubernetes() {
    for (expected, text) in table() {
        let result = evaluate(text);
        let answer = match &result {
            Ok(true) => "true",
            Ok(false) => "false",
            Err(error) if error.is_unsupported() => "unsupported",
            Err(_) => "error",
        };
        assert_eq!(answer, expected, "{text}: {result:?}");
    }
}

#[test]
fn an_error_is_one_short_line_with_the_cause() {
    for (text, cause) in [
        ("$A.absent == 1", "no such key: absent"),
        ("$A['a\\nb'] == 1", "no such key: a b"),
        ("$A.three > '3'", "wrong types for >: int, string"),
        ("$A.version == '1.10.0'", "wrong types for ==: semver, string"),
        ("$A.model", "the result is of type string, not bool"),
        ("quantity('1GB') == $M", "quantity(): \"1GB\" is not a quantity"),
        ("$A.model.shout()", "the function shout() is not supported"),
        ("false && gpu.three == 3", "gpu is not a known variable"),
        ("1 ==", "it is not valid CEL at line 1, column 5: mismatched input '<EOF>'"),
    ] {
        assert_eq!(evaluate(text).unwrap_err().to_string(), cause);
    }
    assert!(evaluate(&format!("$A['{}']", "é".repeat(3000))).unwrap_err().to_string().chars().count() < 200);
}

#[test]
fn a_value_that_cannot_be_read_fails_only_the_selectors_that_read_it() {
    let mut odd = device();
    odd.attributes.insert("list".into(), AttributeValue::Unknown);
    odd.attributes.insert("firmware".into(), AttributeValue::Version("1.2".into()));
    odd.capacity.insert("huge".into(), DeviceCapacity { value: i64::MAX, request_policy: None });
    let matches = |text| Selector::compile(&expand(text)).unwrap().matches(DRIVER, &odd);
    assert_eq!(matches("$A.flag"), Ok(true));
    assert!(matches("1 in $A.list").unwrap_err().is_unsupported());
    assert!(matches("sign(device.capacity[device.driver].huge) == 1").unwrap_err().is_unsupported());
    assert!(!matches("$A.firmware.major() == 1").unwrap_err().is_unsupported());
}

/// Kubernetes 1.34 has no answer to compare with, since its CEL library panics on this.
#[test]
fn an_optional_element_that_is_no_optional_is_an_error() {
    assert!(evaluate("[?$A.three].size() == 1").is_err());
}

#[test]
fn a_loop_over_a_map_has_a_fixed_order() {
    assert_eq!(evaluate("$A.map(name, name) == ['flag', 'model', 'three', 'version']"), Ok(true));
    assert_eq!(evaluate("device.attributes.map(domain, domain) == ['gpu.example.com', 'other.io']"), Ok(true));
}

#[test]
fn a_selector_reads_the_names_that_it_spells_out() {
    for text in [
        "$A.model == 'A100'",
        "$A['model'].size() == 4",
        "has($A.model)",
        "'model' in $A",
        "device.attributes[?device.driver].?model.orValue('') == ''",
        "cel.bind(d, device, cel.bind(g, d.capacity['other.io'], has(g.model)))",
        "['a', 'b'].exists(domain, has(device.attributes[domain].model))",
        "cel.bind(g, $A, [{'uuid': 1}].all(g, g.uuid == 1) && has(g.model))",
    ] {
        let selector = Selector::compile(&expand(text)).unwrap();
        assert!(selector.may_read("model") && !selector.may_read("uuid"), "{text}");
    }
}

#[test]
fn a_selector_that_uses_a_whole_map_or_computes_a_name_may_read_any() {
    let with_uuid = |driver: &str| Device {
        attributes: [(format!("{driver}/uuid").into(), AttributeValue::Int(1))].into(),
        ..Device::default()
    };
    for text in [
        "size($A) == 1",
        "has($A.x) || $A != {}",
        "'uu' + 'id' in $A",
        "$A[?'uu' + 'id'].hasValue()",
        "device.driver in device.attributes",
        "$A.exists(name, true)",
        "[$A].exists(g, has(g.uuid))",
        "has((true ? $A : {}).uuid)",
        "has(dyn(device).attributes[device.driver].uuid)",
        "has(device['attri' + 'butes'][device.driver].uuid)",
        "cel.bind(g, $A, [1].all(n, size(g) == n))",
        "size(cel.bind(g, $A, g)) == 1",
        "device.attributes[?device.driver].optMap(g, has(g.uuid)).value()",
    ] {
        let selector = Selector::compile(&expand(text)).unwrap();
        assert!(selector.may_read("uuid"), "{text}");
        assert_eq!(selector.matches(DRIVER, &with_uuid(DRIVER)), Ok(true), "{text}");
        assert_eq!(selector.matches(DRIVER, &with_uuid("other.io")), Ok(false), "{text}");
    }
}
