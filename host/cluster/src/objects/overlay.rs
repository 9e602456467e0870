//! NodeOverlays. The comments on fields are their descriptions in the CRD.

use std::collections::BTreeMap;

use plimsoll_model::{Overlay, Price, PriceChange, Requirement, Resources, Selector, Text};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Conditions, Meta, OnlyConditions, Parts, Read, parse};
use crate::schema::pool_rules;
use crate::schema::scalars::Quantity;

#[derive(Clone, Debug)]
pub struct NodeOverlay {
    pub overlay: Overlay,
    pub conditions: Conditions,
}

/// Other prices or more resources for the offerings that it matches. It needs the NodeOverlay feature gate.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct OverlaySpec {
    /// What the labels of an instance type, its zone, its capacity type and its pool must satisfy.
    #[schemars(transform = pool_rules::requirements)]
    requirements: Vec<Requirement>,
    /// Where several match, the heaviest counts.
    weight: u32,
    /// Dollars an hour, in place of the list price.
    #[schemars(with = "Option<String>")]
    price: Option<Text>,
    /// A change to the list price in dollars or percent, such as +0.05 or -40%.
    #[schemars(with = "Option<String>")]
    price_adjustment: Option<Text>,
    /// Extended resources that such a node will have.
    #[schemars(with = "BTreeMap<String, Quantity>")]
    capacity: Resources,
}

impl Read for NodeOverlay {
    fn read(json: &str) -> Result<(Meta, Self), String> {
        let Parts::<Option<OverlaySpec>, OnlyConditions> { metadata, spec, status } = parse(json)?;
        let OverlaySpec { requirements, weight, price, price_adjustment, capacity } = spec.unwrap_or_default();
        if capacity != (Resources { extended: capacity.extended.clone(), ..Resources::default() }) {
            return Err("spec.capacity: it can't change cpu, memory, ephemeral-storage or pods".into());
        }
        let number = |text: &str| text.parse::<f64>().ok().filter(|number| number.is_finite());
        let price = match (price, price_adjustment) {
            (None, None) => None,
            (Some(_), Some(_)) => return Err("spec.priceAdjustment: it can't be given beside a price".into()),
            (Some(Text(text)), None) => {
                let price = number(&text).and_then(|dollars| Price::try_from(dollars).ok());
                Some(PriceChange::Set(price.ok_or_else(|| format!("spec.price: \"{text}\" is not dollars an hour"))?))
            }
            (None, Some(Text(text))) => {
                let change = match text.strip_suffix('%') {
                    Some(percent) => number(percent).map(PriceChange::AddPercent),
                    None => number(&text).map(PriceChange::AddDollars),
                };
                Some(
                    change.ok_or_else(|| {
                        format!("spec.priceAdjustment: \"{text}\" is not a change such as +0.05 or -40%")
                    })?,
                )
            }
        };
        let overlay = Overlay { requirements: Selector(requirements), weight, price, capacity };
        Ok((metadata, Self { overlay, conditions: status.conditions }))
    }
}
