//! Every output of a cluster that has no prices gives estimates, and marks them.

use crate::page::in_chromium;
use crate::{plan, printed};
use serde_json::{Value, json};

/// The demo cluster without its prices.
fn unpriced() -> String {
    fn remove_prices(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.remove("pricePerHour");
                fields.values_mut().for_each(remove_prices);
            }
            Value::Array(items) => items.iter_mut().for_each(remove_prices),
            _ => {}
        }
    }
    let mut snapshot = serde_json::from_str(include_str!("../../../../config/demo/snapshot.json")).unwrap();
    remove_prices(&mut snapshot);
    snapshot.to_string()
}

#[test]
fn the_plan_the_table_and_the_page_give_the_same_estimate_of_the_whole_cost() {
    let prices = plan(&["--snapshot=-"], &unpriced())["prices"].take();
    assert_eq!((&prices["estimatedNodes"], &prices["estimatedPerHour"]), (&json!(10), &prices["clusterPerHour"]));
    let [now, after] = ["clusterPerHour", "clusterAfterPerHour"].map(|field| prices[field].as_f64().unwrap());
    let summary = format!(
        "The cluster costs ~{now:.2}/h now and ~{after:.2}/h after the plan. \
         ~ marks an estimate from CPU, memory and GPUs: no price is known for 10 nodes."
    );

    let table = printed(&["--dry-run", "--snapshot=-"], &unpriced());
    assert!(table.contains(&summary) && table.contains("What keeps idle nodes"), "{table}");
    assert!(table.split_whitespace().filter(|word| word.contains("/h")).all(|word| word.starts_with('~')), "{table}");

    let page = printed(&["--dry-run", "--snapshot=-", "-ohtml"], &unpriced());
    let text =
        in_chromium(&page, r##"return all("#totals, #cost, main").map((element) => element.textContent).join()"##);
    let text = text.as_str().unwrap();
    assert!(text.contains(&summary) && text.contains("What keeps idle nodes"), "{text}");
    assert_eq!(text.matches("/h").count(), text.matches('~').count() - 1, "{text}");
}

#[test]
fn explanations_call_an_estimate_one() {
    for subject in ["node/general-4", "pod/shop/db-3"] {
        let text = printed(&["explain", subject, "--snapshot=-"], &unpriced());
        assert!(text.lines().next().unwrap().contains("an estimated 0."), "{text}");
    }
}

#[test]
fn a_what_if_estimates_the_difference_and_the_whole_cost() {
    let manifests = concat!("--what-if=", env!("CARGO_MANIFEST_DIR"), "/../../config/demo/stateful.yaml");
    let after = |plan: &Value| plan["prices"]["clusterAfterPerHour"].as_f64().unwrap();
    let (actual, changed) = (plan(&["--snapshot=-"], &unpriced()), plan(&["--snapshot=-", manifests], &unpriced()));
    let difference = changed["whatIf"]["pricePerHour"].as_f64().unwrap();
    assert!(difference > 0.0 && (after(&changed) - after(&actual) - difference).abs() < 1e-5, "{changed}");
    assert_eq!(changed["whatIf"]["estimated"], true);

    let table = printed(&["--dry-run", "--snapshot=-", manifests], &unpriced());
    assert!(table.contains("With the changes, the cluster costs ~") && !table.contains("unknown"), "{table}");
    assert!(table.split_whitespace().filter(|word| word.contains("/h")).all(|word| word.starts_with('~')), "{table}");
}
