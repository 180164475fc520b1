//! The page in headless Chromium, and the move graph.

use crate::{DEMO, DEMO_CLOUD, printed};
use serde_json::{Value, json};
use std::process::Command;

pub const HOSTILE: &str = "</script><!--<img src=x onerror=\"window.hacked=1\">&amp;\\N\u{1b}\u{202e}";

/// Opens the page, and returns what `probe` returns there. It can call `find(text)` to search.
pub fn in_chromium(page: &str, probe: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        r#"<script>
        const all = (selector) => [...document.querySelectorAll(selector)];
        const find = (text) => {{ search.value = text; search.dispatchEvent(new Event("input")); return all(".tile").length; }};
        document.title = "probe:" + encodeURIComponent(JSON.stringify((() => {{ {probe} }})())).replaceAll("~", "%7E").replaceAll("%", "~") + ":";
        </script>"#
    );
    std::fs::write(folder.path().join("page.html"), format!("{page}{script}")).unwrap();
    let output = Command::new("chromium")
        .args([
            "--headless",
            "--no-sandbox",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            "--dump-dom",
        ])
        .arg(format!("--user-data-dir={}/profile", folder.path().display()))
        .arg(format!("file://{}/page.html", folder.path().display()))
        .output()
        .expect("chromium must be installed; `cargo xtask test` does that");
    let dom = String::from_utf8_lossy(&output.stdout);
    let (_, answer) = dom
        .split_once("<title>probe:")
        .unwrap_or_else(|| panic!("the probe failed: {}", String::from_utf8_lossy(&output.stderr)));
    // The answer is percent-encoded, with `~` for `%`, so that it passes through the title unchanged.
    let mut parts = answer.split_once(':').unwrap().0.split('~');
    let mut bytes = parts.next().unwrap().as_bytes().to_vec();
    for part in parts {
        let (hex, rest) = part.split_at(2);
        bytes.push(u8::from_str_radix(hex, 16).unwrap());
        bytes.extend(rest.bytes());
    }
    serde_json::from_slice(&bytes).unwrap()
}

/// The demo cluster with the hostile text in a node, a pod, a group, a zone, a taint and a provider's warning.
fn hostile_snapshot() -> String {
    let quoted = json!(HOSTILE).to_string();
    let text = include_str!("../../../../config/demo/snapshot.json")
        .replace("\"warnings\":[]", &format!("\"warnings\":[{quoted}]"));
    let names = ["general-3", "web-7d9f-h", "report-x2k4", "db-b", "zone-b", "dedicated", "debug", "data-cache-0"];
    names.iter().fold(text, |text, name| text.replace(&format!("{name}\""), &format!("{name}{}", &quoted[1..])))
}

#[test]
fn the_page_shows_the_plan_and_can_be_searched() {
    let probe = r##"return {
        totals: all("#totals b").map((element) => element.textContent),
        cost: all("#cost")[0].textContent,
        zones: all("#zones h2").map((element) => element.textContent),
        outcomes: ["comes", "goes", "stays"].map((outcome) => all(".tile." + outcome).length),
        bars: all(".tile.comes .bar i").slice(0, 3).map((element) => Math.round(parseFloat(element.style.width))),
        notes: all("#notes h3").map((element) => element.firstChild.textContent),
        found: ["DB-B", "queue-0", "disruptionbudget", "nothing"].map(find),
        detail: (find("general-3"), all(".tile")[0].click(), all("dialog[open] p").pop().textContent),
        colours: ["light", "dark"].map((scheme) => (document.documentElement.style.colorScheme = scheme, getComputedStyle(document.body).backgroundColor)),
        requests: performance.getEntriesByType("resource").length,
    }"##;
    let expected = json!({
        "totals": ["10", "2", "2", "1"],
        "cost": "The cluster costs 2.23/h now and 2.35/h after the plan.",
        "zones": ["zone-a", "zone-b"],
        "outcomes": [2, 2, 8],
        "bars": [77, 69, 4],
        "notes": ["Taint, InsufficientResources", "Getting a new node", "Removal of 1 node", "claim shop/data-cache-0", "budget shop/api"],
        "found": [2, 1, 1, 0],
        "detail": "shop/web-7d9f-h → general-2",
        "colours": ["rgb(245, 246, 248)", "rgb(20, 23, 28)"],
        "requests": 0,
    });
    assert_eq!(in_chromium(&printed(&["--dry-run", DEMO, "-ohtml"], ""), probe), expected);
}

#[test]
fn hostile_names_stay_text_in_the_page() {
    let probe = r#"all(".tile").find((element) => element.textContent.startsWith("general-3")).click();
        return [all("header, #totals, main, dialog").map((element) => element.textContent).join(), all("img").length, window.hacked ?? 0]"#;
    let seen = in_chromium(&printed(&["--dry-run", "--snapshot=-", "-ohtml"], &hostile_snapshot()), probe);
    let shown = HOSTILE.replace('\u{1b}', "\\u{1b}").replace('\u{202e}', "\\u{202e}");
    for name in ["general-3", "web-7d9f-h", "report-x2k4", "db-b", "zone-b", "dedicated", "data-cache-0", "Warnings"] {
        assert!(seen[0].as_str().unwrap().contains(&format!("{name}{shown}")), "{name}: {seen}");
    }
    assert_eq!((&seen[1], &seen[2]), (&json!(0), &json!(0)));
}

#[test]
fn hostile_names_stay_text_in_the_graph_and_the_terminal() {
    let graph = printed(&["--dry-run", "--snapshot=-", "-odot"], &hostile_snapshot());
    let escaped = r#"</script><!--<img src=x onerror=\"window.hacked=1\">&amp;amp;\\N\\u{1b}\\u{202e}"#;
    assert!(graph.contains(&format!("n0 [label=\"general-3{escaped}\"")), "{graph}");
    assert!(graph.contains(&format!("n0 -> n2 [label=\"shop/web-7d9f-h{escaped}\"]")), "{graph}");
    for args in [&["--dry-run", "--what-if-lose=node/general-4"][..], &["explain", "node/general-4"]] {
        let text = printed(&[args, &["--snapshot=-"]].concat(), &hostile_snapshot());
        assert!(text.contains(r"\u{1b}\u{202e}") && !text.contains(['\u{1b}', '\u{202e}']), "{text}");
    }
}

#[test]
fn five_thousand_nodes_are_drawn_in_part_and_searched_whole() {
    let node = |index| json!({"kind": "Node", "metadata": {"name": format!("node-{index}-x"), "labels": {"topology.kubernetes.io/zone": format!("zone-{}", index % 3)}}});
    let cluster = json!({"kind": "List", "items": (0..5000).map(node).collect::<Vec<_>>()});
    let page = printed(&["--dry-run", "--snapshot=-", "-ohtml", DEMO_CLOUD[0], DEMO_CLOUD[1]], &cluster.to_string());
    let probe = r#"const first = all(".tile").length; all(".group .more:not([hidden])")[0].click();
        return [first, all(".tile").length, find("node-4999-x")]"#;
    assert_eq!(in_chromium(&page, probe), json!([400, 600, 1]));
}
