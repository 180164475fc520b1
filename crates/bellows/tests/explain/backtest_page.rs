//! The backtest's page in headless Chromium, for the demo recording.

use crate::page::{HOSTILE, in_chromium};
use crate::printed;
use serde_json::json;

#[test]
fn the_page_shows_each_side_over_time_and_a_flag_stays_text() {
    let hostile = format!("--compare=--balancing-ignore-label={}", HOSTILE.replace(' ', "_"));
    let page = printed(&["backtest", "../../config/demo/recording.gz", "--output=html", "--replays=1", &hostile], "");
    let probe = r##"
        const chart = all("#charts svg")[1];
        chart.dispatchEvent(new PointerEvent("pointermove", { clientX: 0 }));
        return {
            verdict: all("#verdicts p")[0].textContent.startsWith("Bellows would have saved "),
            measures: all("#measures tbody th").map((element) => element.textContent),
            charts: all("#charts svg").map((svg) => [svg.getAttribute("aria-label"), svg.querySelectorAll("polyline").length]),
            isDrawn: all("polyline").every((line) => line.getBBox().width > 300 && line.getBBox().height > 50),
            firstNodes: [...chart.parentElement.querySelectorAll("span")].slice(0, 2).map((element) => element.textContent),
            notes: all("#notes h3").map((element) => element.textContent),
            flag: all("#measures thead th")[2].textContent,
            markup: [window.hacked ?? 0, all("img").length, performance.getEntriesByType("resource").length],
        }"##;
    let expected = json!({
        "verdict": true,
        "measures": ["Cost", "Node hours", "Time pods were pending", "Pods that never started", "Evictions", "Storage incidents"],
        "charts": [["Cost an hour over time", 3], ["Nodes over time", 3], ["Pending pods over time", 3]],
        "isDrawn": true,
        "firstNodes": ["Recorded: 6", "Bellows: 6"],
        "notes": ["What a replay cannot know", "Flags"],
        "flag": hostile.replace("--compare=", "Bellows "),
        "markup": [0, 0, 0],
    });
    assert_eq!(in_chromium(&page, probe), expected);
}
