//! Spot prices. A type is sold as spot only in the zones where EC2 lists one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use plimsoll_model::Price;
use plimsoll_model::cloud::CloudError;

use crate::{Aws, errors};

/// By type and zone: the newest price, after its time.
type Prices = BTreeMap<(String, String), (i64, Price)>;
pub type LastPrices = Mutex<Option<Arc<Prices>>>;

pub struct SpotMarket {
    /// `None` if they have never been read.
    prices: Option<Arc<Prices>>,
    pub is_stale: bool,
    /// China's are in yuan, and would not compare with the on-demand ones.
    is_in_dollars: bool,
}

impl SpotMarket {
    fn after(read: Result<Prices, CloudError>, last: &LastPrices, is_in_dollars: bool) -> Self {
        let (mut last, is_stale) = (last.lock().unwrap_or_else(PoisonError::into_inner), read.is_err());
        match read {
            Ok(prices) => *last = Some(prices.into()),
            Err(error) => tracing::warn!(%error, "can't read spot prices, so the last known or estimated ones hold"),
        }
        Self { prices: last.clone(), is_stale, is_in_dollars }
    }

    pub fn price(&self, instance_type: &str, zone: &str, estimate: Price) -> Option<Price> {
        let Some(prices) = &self.prices else { return Some(estimate) };
        let &(_, listed) = prices.get(&(instance_type.into(), zone.into()))?;
        Some(if self.is_in_dollars { listed } else { estimate })
    }
}

impl Aws {
    pub(crate) async fn spot_market(&self) -> SpotMarket {
        SpotMarket::after(self.read_spot_prices().await, &self.spot_prices, !self.region.starts_with("cn-"))
    }

    async fn read_spot_prices(&self) -> Result<Prices, CloudError> {
        let mut prices = Prices::new();
        let call = self.ec2.describe_spot_price_history().start_time(SystemTime::now().into());
        let call = call.product_descriptions("Linux/UNIX").product_descriptions("Linux/UNIX (Amazon VPC)");
        let mut history = call.into_paginator().items().send();
        while let Some(entry) = history.try_next().await.map_err(errors::of("DescribeSpotPriceHistory"))? {
            let price = entry.spot_price().and_then(|price| Price::try_from(price.parse::<f64>().ok()?).ok());
            if let (Some(kind), Some(zone), Some(price)) = (entry.instance_type(), entry.availability_zone(), price) {
                let dated = (entry.timestamp().map_or(0, |time| time.secs()), price);
                let newest = prices.entry((kind.as_str().into(), zone.into())).or_insert(dated);
                *newest = dated.max(*newest);
            }
        }
        Ok(prices)
    }
}

#[test]
fn a_price_in_yuan_shows_only_that_the_type_is_sold() {
    let prices = Prices::from([(("m5.large".into(), "cn-north-1a".into()), (0, Price(250_000)))]);
    let market = SpotMarket { prices: Some(prices.into()), is_stale: false, is_in_dollars: false };
    let price = |zone| market.price("m5.large", zone, Price(38_400));
    assert_eq!([price("cn-north-1a"), price("cn-north-1b")], [Some(Price(38_400)), None]);
}

#[test]
fn a_failed_read_leaves_the_last_prices() {
    let last = LastPrices::default();
    SpotMarket::after(Ok([(("m5.large".into(), "us-east-1a".into()), (0, Price(70_000)))].into()), &last, true);
    let market = SpotMarket::after(Err(CloudError::Retry("it is throttled".into())), &last, true);
    let price = |zone| market.price("m5.large", zone, Price(38_400));
    assert_eq!([price("us-east-1a"), price("us-east-1b")], [Some(Price(70_000)), None]);
    assert!(market.is_stale);
}
