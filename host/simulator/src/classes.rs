//! What each node class selects: at first what its status in the input says, and other images once its terms change.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use plimsoll_cluster::{Kind, Resolved};
use plimsoll_model::{Architecture, Image, NodeClass, names};
use serde_json::{Value, json};

use crate::ec2::Ec2;
use crate::store::Store;

#[derive(Default)]
pub struct Classes(BTreeMap<String, AtStart>);

struct AtStart {
    terms: u32,
    images: Vec<Image>,
    security_groups: Vec<String>,
}

impl Classes {
    pub fn new(store: &Store) -> Self {
        let mut classes = BTreeMap::new();
        for (name, class) in &store.index.classes {
            let status = &store.get(Kind::NodeClass, name).unwrap_or_default()["status"];
            let images = each(&status["amis"]).filter_map(image).collect();
            let security_groups =
                each(&status["securityGroups"]).filter_map(|group| Some(group["id"].as_str()?.into())).collect();
            classes.insert(name.to_string(), AtStart { terms: terms_hash(&class.unresolved), images, security_groups });
        }
        Self(classes)
    }

    pub fn resolve(&self, class: &NodeClass, in_use: &[String], ec2: &Ec2) -> Resolved {
        let known = ec2.images.iter().filter(|image| !image.is_superseded || in_use.contains(&image.id));
        let mut resolved = Resolved::new(known.cloned().collect(), vec!["sg-nodes".into()], None);
        let listed = class.placement_selector.as_ref().zip(ec2.placement_groups.as_ref());
        resolved.placement_group = listed.map(|(selector, groups)| selector.find(groups));
        let Some(start) = self.0.get(&class.name) else { return resolved };
        if !start.security_groups.is_empty() {
            resolved.security_groups.clone_from(&start.security_groups);
        }
        let (terms, is_published) = (terms_hash(class), ec2.images.iter().any(|image| image.is_superseded));
        if !is_published && terms != start.terms {
            for image in &mut resolved.images {
                image.id = format!("ami-{terms:08x}-{}", image.architecture.label());
            }
        } else if !is_published && !start.images.is_empty() {
            resolved.images.clone_from(&start.images);
        }
        resolved
    }
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn image(listed: &Value) -> Option<Image> {
    let is_arm = each(&listed["requirements"]).any(|each| each["key"] == names::ARCH && each["values"][0] == "arm64");
    let architecture = if is_arm { Architecture::Arm64 } else { Architecture::Amd64 };
    Some(Image { id: listed["id"].as_str()?.into(), architecture, ..Image::default() })
}

fn terms_hash(class: &NodeClass) -> u32 {
    let terms: BTreeSet<String> = class.image_terms.iter().map(|term| json!(term).to_string()).collect();
    BuildHasherDefault::<DefaultHasher>::default().hash_one(terms) as u32
}
