//! Prices: where they come from, and what it costs when they cannot be had.

use crate::acting::inject;
use crate::{A, B, LISTING_INTERVAL, advance_clock, first_group, provider, provider_in};
use bellows_cloud::CloudProvider;
use bellows_cloud_aws::Aws;
use bellows_testbed::fake_aws::{FakeAws, Fault, Group};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::Instant;

const PRODUCTS: &str = "GetProducts";
const SPOT_HISTORY: &str = "DescribeSpotPriceHistory";

/// Three On-Demand groups of different types, then a Spot group, then one whose price is tagged.
async fn account() -> FakeAws {
    let of_type = |name| Group::new(name, &[A], 1);
    let (mut spot, mut tagged) = (of_type("m5.large"), of_type("m5.large"));
    spot.on_demand_percentage = Some(0);
    tagged.tags.push(("k8s.io/cluster-autoscaler/node-template/price-per-hour".into(), "0.5".into()));
    let on_demand = [("c", of_type("c5.large")), ("m", of_type("m5.large")), ("r", of_type("r5.large"))];
    FakeAws::start(on_demand.into_iter().chain([("spot", spot), ("tagged", tagged)])).await.unwrap()
}

const UNREAD: [Option<f64>; 5] = [None, None, None, None, Some(0.5)];
const READ: [Option<f64>; 5] = [Some(0.096), Some(0.096), Some(0.096), Some(0.03), Some(0.5)];

/// Without this, the endpoint denies both actions.
fn allow_prices(endpoint: &FakeAws) {
    let product = r#"{"terms": {"OnDemand": {"a.b": {"priceDimensions": {"a.b.c": {"pricePerUnit": {"USD": "0.0960000000"}}}}}}}"#;
    let offer = |zone: &str, price: &str| {
        format!("<item><availabilityZone>{zone}</availabilityZone><spotPrice>{price}</spotPrice></item>")
    };
    let offers = offer(A, "0.03") + &offer(B, "0.09");
    let history =
        format!("<{SPOT_HISTORY}Response><spotPriceHistorySet>{offers}</spotPriceHistorySet></{SPOT_HISTORY}Response>");
    let products = serde_json::json!({"PriceList": [product]}).to_string();
    endpoint.account().answers.extend([(PRODUCTS, products), (SPOT_HISTORY, history)]);
}

async fn prices(aws: &Aws) -> Vec<Option<f64>> {
    aws.inventory(&[]).await.unwrap().groups.iter().map(|group| group.price_per_hour).collect()
}

/// Lookups that no inventory waits for run in the background, so it may take several listings.
async fn list_until_prices_are_read(aws: &Aws) {
    for _ in 0..100 {
        if prices(aws).await == READ {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
        advance_clock(LISTING_INTERVAL).await;
    }
    panic!("the prices are still {:?}", prices(aws).await);
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn prices_come_from_the_tag_then_from_aws_and_say_whether_they_were_asked_for() {
    let endpoint = account().await;
    allow_prices(&endpoint);
    for (aws, is_unasked) in [(provider(&endpoint, &[]), false), (provider(&endpoint, &[]).with_unasked_prices(), true)]
    {
        assert_eq!(prices(&aws).await, READ);
        let marks: Vec<bool> =
            aws.inventory(&[]).await.unwrap().groups.iter().map(|group| group.price_is_unasked).collect();
        assert_eq!(marks, [is_unasked, is_unasked, is_unasked, is_unasked, false]);
    }
}

#[tokio::test]
async fn a_policy_that_denies_prices_costs_one_line_and_one_call_of_each_action_until_it_allows_them() {
    let log = Log::default();
    let writer = log.clone();
    let _guard =
        tracing::subscriber::set_default(tracing_subscriber::fmt().with_writer(move || writer.clone()).finish());
    let endpoint = account().await;
    let aws = provider(&endpoint, &[]).with_unasked_prices();
    for _ in 0..10 {
        assert_eq!(prices(&aws).await, UNREAD);
        advance_clock(LISTING_INTERVAL).await;
    }
    let inventory = aws.inventory(&[]).await.unwrap();
    assert!(inventory.groups.iter().all(|group| group.no_growth.is_none() && group.no_removal.is_none()));
    assert!(inventory.terms.warnings.iter().all(|warning| !warning.to_lowercase().contains("pric")));
    assert_eq!((endpoint.calls(PRODUCTS).len(), endpoint.calls(SPOT_HISTORY).len()), (1, 1));
    let text = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    let [line] = text.lines().filter(|line| line.to_lowercase().contains("pric")).collect::<Vec<_>>()[..] else {
        panic!("{text}")
    };
    assert!(line.contains("estimated") && line.contains("pricing:GetProducts") && line.contains("--aws-prices=false"));

    allow_prices(&endpoint);
    list_until_prices_are_read(&aws).await;
}

#[tokio::test]
async fn an_endpoint_that_never_answers_holds_up_one_inventory_briefly() {
    let endpoint = account().await;
    allow_prices(&endpoint);
    inject(&endpoint, PRODUCTS, &[Fault::Hang; 100]);
    let aws = provider(&endpoint, &[]).with_unasked_prices();
    let started = Instant::now();
    assert_eq!(prices(&aws).await, [None, None, None, Some(0.03), Some(0.5)]);
    // A lookup that was asked for is given 10 seconds.
    assert!(started.elapsed() < Duration::from_secs(5), "{:?}", started.elapsed());
    assert_eq!(endpoint.calls(PRODUCTS).len(), 1);

    advance_clock(LISTING_INTERVAL).await;
    let started = Instant::now();
    prices(&aws).await;
    assert!(started.elapsed() < Duration::from_millis(1500), "{:?}", started.elapsed());

    endpoint.account().faults.clear();
    list_until_prices_are_read(&aws).await;
}

#[tokio::test]
async fn bare_metal_is_priced_as_dedicated_too_and_govcloud_asks_no_price_list() {
    let endpoint = FakeAws::start([("metal", Group::new("m5.metal", &[A], 0))]).await.unwrap();
    endpoint.account().answers.insert(PRODUCTS, r#"{"PriceList": []}"#.into());
    first_group(&provider_in("us-gov-west-1", &endpoint, &[])).await;
    assert!(endpoint.calls(PRODUCTS).is_empty());

    // A type that is not listed is not asked for again with each listing.
    let aws = provider(&endpoint, &[]);
    for _ in 0..3 {
        assert_eq!(first_group(&aws).await.price_per_hour, None);
        advance_clock(LISTING_INTERVAL).await;
    }
    let [first, second] = &endpoint.calls(PRODUCTS)[..] else { panic!() };
    assert!(first["json"].contains("Shared") && second["json"].contains("Dedicated"));
}
