//! The table's sections about money.

use super::sections::{Section, some_of};
use bellows_model::Prices;
use bellows_model::text::hourly;
use comfy_table::Color;

pub(super) fn blockers(prices: &Prices) -> Section {
    let mut rows = Vec::new();
    for cost in &prices.blockers {
        let code = format!("{:?}", cost.code);
        rows.push(vec![hourly(cost.price_per_hour), code, cost.blocker.clone(), some_of(&cost.nodes)]);
    }
    let header = &["COST", "CODE", "BLOCKER", "NODES"];
    Section { title: "What keeps idle nodes", colour: Color::Magenta, header, rows }
}
