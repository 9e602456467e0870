//! What is off or on by a gate or a flag.

#[derive(Clone, Copy, Debug)]
pub struct Features {
    pub reserved_capacity: bool,
    pub static_capacity: bool,
    pub node_overlay: bool,
    pub capacity_buffer: bool,
    pub class_expressions: bool,
    /// A launch that can't meet its pool's `minValues` goes ahead with what there is.
    pub relaxes_min_values: bool,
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
        }
    }
}
