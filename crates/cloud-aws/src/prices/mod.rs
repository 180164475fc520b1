//! Hourly prices from the Price List API and EC2's spot price history.

mod gate;

use crate::clients::{AwsError, Clients, Fault};
use crate::launch::System;
use crate::template::Variant;
use crate::ttl_cache::TtlCache;
use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_pricing::types::{Filter, FilterType};
use futures::future::{join, join_all};
use gate::Gate;
use serde_json::Value;
use std::sync::{Arc, Once, OnceLock};
use std::time::{Duration, SystemTime};
use tokio::time::{Instant, timeout_at};

/// Instance requirements can match hundreds of types. Only the smallest are priced, since those are launched first.
const MAX_TYPES: usize = 10;
/// On-Demand prices change a few times a year, and Spot prices a few times a day.
const ON_DEMAND_TTL: Duration = Duration::from_hours(12);
const SPOT_TTL: Duration = Duration::from_mins(30);
/// Prices that nobody asked for are waited for this long after the first lookup, and never again. That lets a single dry
/// run have them, and keeps an endpoint that cannot be reached from holding up the start.
const UNASKED_WAIT: Duration = Duration::from_secs(2);
const GET_PRODUCTS: &str = "pricing:GetProducts";

#[derive(Clone)]
struct SpotPrice {
    zone: String,
    per_hour: f64,
}

pub(crate) struct Prices {
    clients: Arc<Clients>,
    /// No flag asks for them, so they serve reports alone.
    pub are_unasked: bool,
    first_lookup: OnceLock<Instant>,
    /// `None` for a type that the price list lacks.
    on_demand: TtlCache<Option<f64>>,
    spot: TtlCache<Vec<SpotPrice>>,
    price_list: Arc<Gate>,
    spot_history: Arc<Gate>,
    /// A refusal and a passing fault are each logged once, so that the second cannot hide the first.
    refusal_logged: Once,
    fault_logged: Once,
}

fn mean(prices: &[f64]) -> Option<f64> {
    if prices.is_empty() { None } else { Some(prices.iter().sum::<f64>() / prices.len() as f64) }
}

fn positive(text: &str) -> Option<f64> {
    text.parse().ok().filter(|price: &f64| price.is_finite() && *price > 0.0)
}

impl Prices {
    pub fn new(clients: Arc<Clients>) -> Self {
        Self {
            clients,
            are_unasked: false,
            first_lookup: OnceLock::new(),
            on_demand: TtlCache::new(ON_DEMAND_TTL),
            spot: TtlCache::new(SPOT_TTL),
            price_list: Arc::new(Gate::new()),
            spot_history: Arc::new(Gate::new()),
            refusal_logged: Once::new(),
            fault_logged: Once::new(),
        }
    }

    /// The mean over the group's types and zones. `spot_share` is the share of its new instances that are Spot.
    pub async fn of_group(&self, variants: &[Variant], zones: &[String], spot_share: f64) -> Option<f64> {
        let lookup = self.mean_price(variants, zones, spot_share);
        if !self.are_unasked {
            return lookup.await;
        }
        // Past the deadline it is still polled once, which takes cached prices and starts the lookups of the others.
        let deadline = *self.first_lookup.get_or_init(Instant::now) + UNASKED_WAIT;
        timeout_at(deadline, lookup).await.ok().flatten()
    }

    async fn mean_price(&self, variants: &[Variant], zones: &[String], spot_share: f64) -> Option<f64> {
        let mut variants: Vec<&Variant> =
            variants.iter().filter(|variant| !variant.instance_type.name.is_empty()).collect();
        variants.sort_by_key(|variant| (variant.instance_type.vcpus, variant.instance_type.memory_mib));
        let lookups = variants.into_iter().take(MAX_TYPES).map(|variant| self.of_type(variant, zones, spot_share));
        let answers: Result<Vec<Option<f64>>, AwsError> = join_all(lookups).await.into_iter().collect();
        let prices = answers.inspect_err(|error| self.log_failure(error)).ok()?;
        mean(&Vec::from_iter(prices.into_iter().flatten()))
    }

    /// `None` if the type is not offered as Spot in any of the zones.
    async fn of_type(&self, variant: &Variant, zones: &[String], spot_share: f64) -> Result<Option<f64>, AwsError> {
        let name = &variant.instance_type.name;
        let is_windows = matches!(variant.image.system, System::Windows(_));
        let key = format!("{name} {is_windows}");
        let on_demand = async {
            if spot_share == 1.0 {
                return Ok(0.0);
            }
            let fetch = || on_demand_price(self.clients.clone(), self.price_list.clone(), name.clone(), is_windows);
            let listed = self.on_demand.get(&key, fetch).await?;
            listed.ok_or_else(|| AwsError::missing(GET_PRODUCTS, &format!("a price for {name}")))
        };
        let spot = async {
            if spot_share == 0.0 {
                return Ok::<_, AwsError>(Some(0.0));
            }
            let fetch = || spot_prices(self.clients.clone(), self.spot_history.clone(), name.clone(), is_windows);
            let offers = self.spot.get(&key, fetch).await?;
            let in_zones = offers.iter().filter(|offer| zones.contains(&offer.zone));
            Ok(mean(&Vec::from_iter(in_zones.map(|offer| offer.per_hour))))
        };
        let (on_demand, spot) = join(on_demand, spot).await;
        let on_demand = on_demand?;
        Ok(spot?.map(|spot| on_demand * (1.0 - spot_share) + spot * spot_share))
    }

    fn log_failure(&self, error: &AwsError) {
        if error.fault == Fault::Busy {
            // The next listing gets the prices that this one was throttled on.
            return;
        }
        let logged = if error.is_transient() { &self.fault_logged } else { &self.refusal_logged };
        logged.call_once(|| {
            tracing::info!(
                cause = ?error.to_string(),
                "a price cannot be read from AWS, so costs are estimated from node sizes; prices need \
                 pricing:GetProducts and ec2:DescribeSpotPriceHistory, and --aws-prices=false turns them off"
            );
        });
    }
}

async fn on_demand_price(
    clients: Arc<Clients>,
    gate: Arc<Gate>,
    name: String,
    is_windows: bool,
) -> Result<Option<f64>, AwsError> {
    let price = gate.pass(listed_price(&clients, &name, is_windows, "Shared")).await?;
    // A bare metal type may be listed only as dedicated.
    if price.is_none() && name.contains(".metal") {
        return gate.pass(listed_price(&clients, &name, is_windows, "Dedicated")).await;
    }
    Ok(price)
}

async fn listed_price(clients: &Clients, name: &str, is_windows: bool, tenancy: &str) -> Result<Option<f64>, AwsError> {
    let Some(pricing) = &clients.pricing else {
        return Err(AwsError::missing(GET_PRODUCTS, &format!("a Price List API for {}", clients.region)));
    };
    let terms = [
        ("instanceType", name),
        ("regionCode", &clients.region),
        ("operatingSystem", if is_windows { "Windows" } else { "Linux" }),
        ("tenancy", tenancy),
        ("preInstalledSw", "NA"),
        ("capacitystatus", "Used"),
        ("marketoption", "OnDemand"),
    ];
    let filters = terms
        .into_iter()
        .flat_map(|(field, value)| Filter::builder().r#type(FilterType::TermMatch).field(field).value(value).build());
    let request = pricing.get_products().service_code("AmazonEC2").set_filters(Some(filters.collect()));
    let products = clients.look_up(GET_PRODUCTS, request.into_paginator().items().send().try_collect()).await?;
    let products: Vec<Value> = products.iter().filter_map(|text| serde_json::from_str(text).ok()).collect();
    fn values(map: &Value) -> impl Iterator<Item = &Value> {
        map.as_object().into_iter().flat_map(|map| map.values())
    }
    let dimensions = products
        .iter()
        .flat_map(|product| values(&product["terms"]["OnDemand"]))
        .flat_map(|term| values(&term["priceDimensions"]));
    // Windows is listed with and without a licence, and EKS images come with one, so the higher price applies.
    let price = dimensions
        .flat_map(|dimension| values(&dimension["pricePerUnit"]))
        .filter_map(|amount| positive(amount.as_str()?))
        .reduce(f64::max);
    Ok(price)
}

async fn spot_prices(
    clients: Arc<Clients>,
    gate: Arc<Gate>,
    name: String,
    is_windows: bool,
) -> Result<Vec<SpotPrice>, AwsError> {
    // A history that starts now holds just the current price in each zone.
    let request = clients.ec2.describe_spot_price_history().start_time(DateTime::from(SystemTime::now()));
    let request = request.instance_types(name.as_str().into()).product_descriptions(if is_windows {
        "Windows"
    } else {
        "Linux/UNIX"
    });
    let pages = request.into_paginator().items().send().try_collect();
    let history = gate.pass(clients.look_up("ec2:DescribeSpotPriceHistory", pages)).await?;
    Ok(history
        .into_iter()
        .filter_map(|entry| {
            Some(SpotPrice { zone: entry.availability_zone.clone()?, per_hour: positive(entry.spot_price()?)? })
        })
        .collect())
}
