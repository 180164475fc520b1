//! Hourly prices from the Price List API and EC2's spot price history.

use crate::clients::{AwsError, Clients};
use crate::launch::System;
use crate::template::Variant;
use crate::ttl_cache::TtlCache;
use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_pricing::types::{Filter, FilterType};
use serde_json::Value;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// Instance requirements can match hundreds of types. Only the smallest are priced, since those are launched first.
const MAX_TYPES: usize = 10;
/// On-Demand prices change a few times a year, and Spot prices a few times a day.
const ON_DEMAND_TTL: Duration = Duration::from_hours(12);
const SPOT_TTL: Duration = Duration::from_mins(30);
const GET_PRODUCTS: &str = "pricing:GetProducts";

#[derive(Clone)]
struct SpotPrice {
    zone: String,
    per_hour: f64,
}

pub(crate) struct Prices {
    clients: Arc<Clients>,
    on_demand: TtlCache<f64>,
    spot: TtlCache<Vec<SpotPrice>>,
}

fn mean(prices: &[f64]) -> Option<f64> {
    if prices.is_empty() { None } else { Some(prices.iter().sum::<f64>() / prices.len() as f64) }
}

fn positive(text: &str) -> Option<f64> {
    text.parse().ok().filter(|price: &f64| price.is_finite() && *price > 0.0)
}

impl Prices {
    pub fn new(clients: Arc<Clients>) -> Self {
        Self { clients, on_demand: TtlCache::new(ON_DEMAND_TTL), spot: TtlCache::new(SPOT_TTL) }
    }

    /// The mean over the group's types and zones. `spot_share` is the share of its new instances that are Spot.
    pub async fn of_group(&self, variants: &[Variant], zones: &[String], spot_share: f64) -> Option<f64> {
        let mut variants: Vec<&Variant> =
            variants.iter().filter(|variant| !variant.instance_type.name.is_empty()).collect();
        variants.sort_by_key(|variant| (variant.instance_type.vcpus, variant.instance_type.memory_mib));
        let mut prices = Vec::new();
        for variant in variants.into_iter().take(MAX_TYPES) {
            let name = &variant.instance_type.name;
            let is_windows = matches!(variant.image.system, System::Windows(_));
            let key = format!("{name} {is_windows}");
            let mut price = 0.0;
            if spot_share < 1.0 {
                let answer =
                    self.on_demand.get(&key, || on_demand_price(self.clients.clone(), name.clone(), is_windows)).await;
                price +=
                    self.clients.optional(answer, "On-Demand groups have no price unless tagged")? * (1.0 - spot_share);
            }
            if spot_share > 0.0 {
                let answer = self.spot.get(&key, || spot_prices(self.clients.clone(), name.clone(), is_windows)).await;
                let offers = self.clients.optional(answer, "Spot groups have no price unless tagged")?;
                let in_zones: Vec<f64> =
                    offers.iter().filter(|offer| zones.contains(&offer.zone)).map(|offer| offer.per_hour).collect();
                let Some(spot) = mean(&in_zones) else { continue };
                price += spot * spot_share;
            }
            prices.push(price);
        }
        mean(&prices)
    }
}

async fn on_demand_price(clients: Arc<Clients>, name: String, is_windows: bool) -> Result<f64, AwsError> {
    let mut price = listed_price(&clients, &name, is_windows, "Shared").await?;
    // A bare metal type may be listed only as dedicated.
    if price.is_none() && name.contains(".metal") {
        price = listed_price(&clients, &name, is_windows, "Dedicated").await?;
    }
    price.ok_or_else(|| AwsError::missing(GET_PRODUCTS, &format!("a price for {name}")))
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

async fn spot_prices(clients: Arc<Clients>, name: String, is_windows: bool) -> Result<Vec<SpotPrice>, AwsError> {
    // A history that starts now holds just the current price in each zone.
    let request = clients.ec2.describe_spot_price_history().start_time(DateTime::from(SystemTime::now()));
    let request = request.instance_types(name.as_str().into()).product_descriptions(if is_windows {
        "Windows"
    } else {
        "Linux/UNIX"
    });
    let history =
        clients.look_up("ec2:DescribeSpotPriceHistory", request.into_paginator().items().send().try_collect()).await?;
    Ok(history
        .into_iter()
        .filter_map(|entry| {
            Some(SpotPrice { zone: entry.availability_zone.clone()?, per_hour: positive(entry.spot_price()?)? })
        })
        .collect())
}
