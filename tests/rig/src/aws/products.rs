//! The Price List API. Beside each type's price on Linux, it lists dearer products that filters must leave out.

use plimsoll_model::Catalog;
use serde_json::{Value, json};

const PAGE: usize = 5;
/// Each differs from the plain product in one attribute.
const OTHERS: [(&str, &str); 6] = [
    ("operatingSystem", "Windows"),
    ("preInstalledSw", "SQL Std"),
    ("capacitystatus", "UnusedCapacityReservation"),
    ("marketoption", "CapacityBlock"),
    ("tenancy", "Dedicated"),
    ("regionCode", "sa-east-1"),
];

pub fn page(catalog: &Catalog, input: &Value) -> Value {
    let filters = input["Filters"].as_array().map_or(&[][..], Vec::as_slice);
    let mut products = Vec::new();
    for kind in catalog.types() {
        let Some(price) = kind.offers.iter().find_map(|offer| offer.on_demand) else { continue };
        for other in [None].into_iter().chain(OTHERS.map(Some)) {
            let mut attributes = json!({
                "instanceType": kind.name(), "regionCode": catalog.region(), "operatingSystem": "Linux", "preInstalledSw": "NA",
                "capacitystatus": "Used", "marketoption": "OnDemand", "tenancy": "Shared", "productFamily": "Compute Instance",
            });
            if let Some((name, value)) = other {
                attributes[name] = value.into();
            }
            if filters.iter().all(|filter| attributes[filter["Field"].as_str().unwrap_or_default()] == filter["Value"])
            {
                let dollars = format!("{:.10}", f64::from(price) * if other.is_some() { 3.0 } else { 1.0 });
                let terms = json!({"OnDemand": {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": {"pricePerUnit": {"USD": dollars}}}}}});
                products.push(json!({"product": {"attributes": attributes}, "terms": terms}).to_string());
            }
        }
    }
    let start: usize = input["NextToken"].as_str().and_then(|token| token.parse().ok()).unwrap_or(0);
    let next = Some(start + PAGE).filter(|&next| next < products.len()).map(|next| next.to_string());
    json!({"PriceList": products.into_iter().skip(start).take(PAGE).collect::<Vec<_>>(), "NextToken": next})
}
