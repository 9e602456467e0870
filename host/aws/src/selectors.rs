//! The images and security groups that a node class selects.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::types::{ArchitectureValues, Filter};
use plimsoll_model::cloud::CloudError;
use plimsoll_model::{Architecture, Image, NodeClass, SelectorTerm};

use crate::{Aws, errors, filter};

/// `id` and `name` are what the call names those filters. A term with no fields would match everything.
fn filters(term: &SelectorTerm, id: &str, name: &str) -> Result<Vec<Filter>, CloudError> {
    let tags = term.tags.iter().map(|(key, value)| {
        if value == "*" { filter("tag-key", [key]) } else { filter(format!("tag:{key}"), [value]) }
    });
    let filters: Vec<Filter> = match &term.id {
        Some(wanted) => vec![filter(id, [wanted])],
        None => term.name.iter().map(|wanted| filter(name, [wanted])).chain(tags).collect(),
    };
    if filters.is_empty() {
        Err(CloudError::Rejected("a selector term has no id, name or tags".into()))
    } else {
        Ok(filters)
    }
}

impl Aws {
    pub(crate) async fn select_images(&self, class: &NodeClass) -> Result<Vec<Image>, CloudError> {
        if class.instance_profile.is_none() {
            return Err(CloudError::Rejected(
                "spec.role is not supported; name an instance profile in spec.instanceProfile".into(),
            ));
        }
        let mut newest: BTreeMap<&str, (String, Image)> = BTreeMap::new();
        for term in &class.image_terms {
            if term.alias.is_some() || term.ssm_parameter.is_some() {
                return Err(CloudError::Rejected(
                    "an alias or ssmParameter is not supported; select the image by id, name or tags".into(),
                ));
            }
            // Anyone can publish an image under any name.
            let owners = match (term.owner.as_str(), &term.name) {
                ("", None) => None,
                ("", Some(_)) => Some(vec!["self".into(), "amazon".into()]),
                (owner, _) => Some(vec![owner.into()]),
            };
            let call =
                self.ec2.describe_images().set_filters(Some(filters(term, "image-id", "name")?)).set_owners(owners);
            let mut images = call.include_deprecated(term.id.is_some()).into_paginator().items().send();
            while let Some(found) = images.try_next().await.map_err(errors::of("DescribeImages"))? {
                let architecture = match found.architecture() {
                    Some(ArchitectureValues::X8664) => Architecture::Amd64,
                    Some(ArchitectureValues::Arm64) => Architecture::Arm64,
                    _ => continue,
                };
                let (Some(id), created) = (found.image_id(), found.creation_date().unwrap_or_default()) else {
                    continue;
                };
                if newest
                    .get(architecture.label())
                    .is_none_or(|(date, image)| (date.as_str(), image.id.as_str()) < (created, id))
                {
                    newest.insert(architecture.label(), (created.into(), Image { id: id.into(), architecture }));
                }
            }
        }
        Ok(newest.into_values().map(|(_, image)| image).collect())
    }

    pub(crate) async fn select_security_groups(&self, class: &NodeClass) -> Result<Vec<String>, CloudError> {
        let mut ids = BTreeSet::new();
        for term in &class.security_group_terms {
            let call = self.ec2.describe_security_groups().set_filters(Some(filters(term, "group-id", "group-name")?));
            let mut groups = call.into_paginator().items().send();
            while let Some(group) = groups.try_next().await.map_err(errors::of("DescribeSecurityGroups"))? {
                ids.extend(group.group_id);
            }
        }
        Ok(ids.into_iter().collect())
    }
}
