//! On-demand prices from the Price List API.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use aws_config::{Region, SdkConfig};
use aws_sdk_pricing::types::{Filter, FilterType};
use plimsoll_model::Price;
use plimsoll_model::cloud::CloudError;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::errors;

const REFRESH: Duration = Duration::from_secs(12 * 3600);
/// The controller waits for this, and an isolated VPC may never answer.
const TIMEOUT: Duration = Duration::from_secs(30);

type Prices = BTreeMap<String, Price>;

pub struct PriceList {
    pricing: aws_sdk_pricing::Client,
    region: String,
    last: Mutex<Option<(Instant, Prices)>>,
}

impl PriceList {
    /// `None` where the API has no prices in dollars, and so none that compare with the built-in ones.
    pub fn new(config: &SdkConfig, region: &str) -> Option<Self> {
        let served_from = match region.split('-').next() {
            _ if region.contains("-gov-") || region.contains("-iso") || region.starts_with("cn-") => return None,
            Some("ap") => "ap-south-1",
            Some("eu") => "eu-central-1",
            _ => "us-east-1",
        };
        let config = aws_sdk_pricing::config::Builder::from(config).region(Region::new(served_from)).build();
        Some(Self {
            pricing: aws_sdk_pricing::Client::from_conf(config),
            region: region.into(),
            last: Mutex::default(),
        })
    }

    /// By instance type. After a failure, the last prices that were read, if any.
    pub async fn current(&self) -> Prices {
        let mut last = self.last.lock().await;
        if last.as_ref().is_none_or(|(read, _)| read.elapsed() >= REFRESH) {
            let both = async {
                futures::try_join!(
                    self.read("Shared", "Compute Instance"),
                    self.read("Dedicated", "Compute Instance (bare metal)")
                )
            };
            match tokio::time::timeout(TIMEOUT, both)
                .await
                .unwrap_or_else(|_| Err(CloudError::Retry("GetProducts: it timed out".into())))
            {
                Ok((shared, metal)) => *last = Some((Instant::now(), metal.into_iter().chain(shared).collect())),
                Err(error) => {
                    tracing::warn!(%error, "can't read on-demand prices, so the last known or built-in ones hold; --isolated-vpc stops asking")
                }
            }
        }
        last.as_ref().map(|(_, prices)| prices.clone()).unwrap_or_default()
    }

    async fn read(&self, tenancy: &str, family: &str) -> Result<Prices, CloudError> {
        let terms = [
            ("regionCode", self.region.as_str()),
            ("operatingSystem", "Linux"),
            ("preInstalledSw", "NA"),
            ("capacitystatus", "Used"),
            ("marketoption", "OnDemand"),
            ("tenancy", tenancy),
            ("productFamily", family),
        ];
        let filters = terms.into_iter().filter_map(|(field, value)| {
            Filter::builder().r#type(FilterType::TermMatch).field(field).value(value).build().ok()
        });
        let call = self.pricing.get_products().service_code("AmazonEC2").set_filters(Some(filters.collect()));
        let (mut products, mut prices) = (call.into_paginator().items().send(), Prices::new());
        while let Some(product) = products.try_next().await.map_err(errors::of("GetProducts"))? {
            prices.extend(read_product(&product));
        }
        Ok(prices)
    }
}

fn read_product(json: &str) -> Option<(String, Price)> {
    let product: Value = serde_json::from_str(json).ok()?;
    let terms = product["terms"]["OnDemand"].as_object()?.values();
    let dimensions =
        terms.filter_map(|term| term["priceDimensions"].as_object()).flat_map(|dimensions| dimensions.values());
    let mut prices = dimensions
        .filter_map(|dimension| Price::try_from(dimension["pricePerUnit"]["USD"].as_str()?.parse::<f64>().ok()?).ok());
    Some((product["product"]["attributes"]["instanceType"].as_str()?.into(), prices.find(|price| price.0 > 0)?))
}

#[test]
fn a_product_gives_its_type_and_a_price_that_is_not_zero() {
    let product = |usd: &str| {
        let terms = serde_json::json!({"OnDemand": {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": {"unit": "Hrs", "pricePerUnit": {"USD": usd}}}}}});
        read_product(
            &serde_json::json!({"product": {"attributes": {"instanceType": "m5.large"}}, "terms": terms}).to_string(),
        )
    };
    assert_eq!(product("0.0960000000"), Some(("m5.large".into(), Price(96_000))));
    assert_eq!([product("0.0000000000"), product("NaN"), read_product("[]")], [None, None, None]);
}
