//! The logic of Plimsoll's built-in policies. A custom policy can wrap one and change only what it needs to.

pub mod cni;
mod ip_headroom;
mod move_review;
mod overhead;
mod subnet_rank;
mod zone_spread;

pub use ip_headroom::IpHeadroomPolicy;
pub use move_review::MoveReviewPolicy;
pub use overhead::OverheadPolicy;
pub use subnet_rank::SubnetRankPolicy;
pub use zone_spread::ZoneSpreadPolicy;

/// A setting from 0 to 100.
#[derive(Clone, Copy, Debug, serde::Deserialize, schemars::JsonSchema)]
#[serde(try_from = "f64")]
pub struct Percent(f64);

impl TryFrom<f64> for Percent {
    type Error = &'static str;

    fn try_from(percent: f64) -> Result<Self, Self::Error> {
        (0.0..=100.0).contains(&percent).then_some(Self(percent)).ok_or("a percentage must be from 0 to 100")
    }
}

impl Percent {
    pub fn get(self) -> f64 {
        self.0
    }

    /// This share of `whole`, rounded up. Works in millionths so that 7.5% of 8,000 is exactly 600.
    pub fn of(self, whole: u64) -> u64 {
        (whole * (self.0 * 1e4).round() as u64).div_ceil(1_000_000)
    }
}
