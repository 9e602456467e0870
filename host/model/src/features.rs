//! What is off or on by a gate or a flag.

use std::sync::Arc;

use crate::DefaultSpread;

#[derive(Clone, Debug)]
pub struct Features {
    pub reserved_capacity: bool,
    pub static_capacity: bool,
    pub node_overlay: bool,
    pub capacity_buffer: bool,
    pub class_expressions: bool,
    /// A launch that can't meet its pool's `minValues` goes ahead with what there is.
    pub relaxes_min_values: bool,
    /// Pods' ResourceClaims are planned for.
    pub devices: bool,
    /// What the scheduler gives a pod that has no spread of its own.
    pub default_spread: Arc<[DefaultSpread]>,
}

/// As in Karpenter.
impl Default for Features {
    fn default() -> Self {
        Self {
            reserved_capacity: true,
            static_capacity: false,
            node_overlay: false,
            capacity_buffer: false,
            class_expressions: false,
            relaxes_min_values: false,
            devices: false,
            default_spread: Arc::default(),
        }
    }
}
