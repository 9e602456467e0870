//! Keeps each Node's devices among its resources, one for each DeviceClass. They are then packed, learned and awaited
//! as a device plugin's are.

use std::collections::BTreeMap;

use plimsoll_model::names::DEVICE_CLASS_PREFIX;

use crate::objects::{Classifier, ResourceSlice};
use crate::{Index, Kind};

/// Those of each pool's newest generation, if the driver has published them all.
pub(crate) fn complete<'a>(slices: impl Iterator<Item = &'a ResourceSlice>) -> Vec<&'a ResourceSlice> {
    let mut pools: BTreeMap<(&str, &str), Vec<&ResourceSlice>> = BTreeMap::new();
    for slice in slices {
        pools.entry((&slice.driver, &slice.pool.name)).or_default().push(slice);
    }
    for own in pools.values_mut() {
        let newest = own.iter().map(|slice| slice.pool.generation).max();
        own.retain(|slice| Some(slice.pool.generation) == newest);
    }
    pools.into_values().filter(|own| own.len() >= own[0].pool.resource_slice_count).flatten().collect()
}

impl Index {
    /// To be called once the object has been stored.
    pub(crate) fn note_stored_devices(&mut self, kind: Kind, key: &str) {
        match kind {
            Kind::DeviceClass => self.recount_all_devices(),
            Kind::ResourceSlice => {
                self.classify(|slice| slice == key);
                if let Some(node) = self.resource_slices.get(key).map(|slice| slice.node_name.clone()) {
                    self.count_devices(&node);
                }
            }
            Kind::Node if self.resource_slices.values().any(|slice| slice.node_name == key) => self.count_devices(key),
            _ => {}
        }
    }

    pub(crate) fn recount_all_devices(&mut self) {
        self.classify(|_| true);
        let mut nodes: Vec<String> = self.resource_slices.values().map(|slice| slice.node_name.clone()).collect();
        nodes.dedup();
        for node in nodes {
            self.count_devices(&node);
        }
    }

    fn classify(&mut self, is_wanted: impl Fn(&str) -> bool) {
        let classifier = Classifier::default();
        for (_, slice) in self.resource_slices.iter_mut().filter(|(key, _)| is_wanted(key)) {
            let ResourceSlice { driver, devices, .. } = &mut slice.value;
            for device in devices.iter_mut().filter(|device| device.is_whole()) {
                let classes = self.device_classes.iter().map(|(name, class)| (name, &class.value));
                device.classes = classifier.classes(driver, device, classes);
            }
        }
    }

    pub(crate) fn count_devices(&mut self, name: &str) {
        let Some(node) = self.nodes.get_mut(name).map(|node| &mut node.value) else { return };
        let own =
            complete(self.resource_slices.values().map(|slice| &slice.value).filter(|each| each.node_name == name));
        for resources in [&mut node.capacity, &mut node.allocatable] {
            resources.extended.retain(|resource, _| !resource.starts_with(DEVICE_CLASS_PREFIX));
            for class in own.iter().flat_map(|slice| &slice.devices).flat_map(|device| &device.classes) {
                *resources.extended.entry(format!("{DEVICE_CLASS_PREFIX}{class}")).or_default() += 1;
            }
        }
    }
}
