//! The images and security groups that a node class selects.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use aws_sdk_ec2::types::{ArchitectureValues, Filter, ImageState};
use aws_sdk_ssm::error::ProvideErrorMetadata;
use plimsoll_model::cloud::CloudError;
use plimsoll_model::{Accelerator, Architecture, Image, NodeClass, SelectorTerm, Time};

use crate::{Aws, aliases, errors, filter};

/// Whether an image is not yet deprecated, its date and its id. The highest wins.
type Rank = (bool, String, String);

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
        let mut newest: BTreeMap<(&str, Vec<Accelerator>), (Rank, Image)> = BTreeMap::new();
        let now = Time::from(SystemTime::now());
        for (term, serves) in self.look_up_parameters(&class.image_terms).await? {
            let term = &term;
            // Anyone can publish an image under any name.
            let owners = match (term.owner.as_str(), &term.name) {
                ("", None) => None,
                ("", Some(_)) => Some(vec!["self".into(), "amazon".into()]),
                (owner, _) => Some(vec![owner.into()]),
            };
            let call =
                self.ec2.describe_images().set_filters(Some(filters(term, "image-id", "name")?)).set_owners(owners);
            self.selector_reads.turn().await;
            let mut images =
                call.filters(filter("state", ["available"])).include_deprecated(true).into_paginator().items().send();
            while let Some(found) = images.try_next().await.map_err(errors::of("DescribeImages"))? {
                // One that is still being made, or that failed, would drift every node and launch none.
                if found.state() != Some(&ImageState::Available) {
                    continue;
                }
                let architecture = match found.architecture() {
                    Some(ArchitectureValues::X8664) => Architecture::Amd64,
                    Some(ArchitectureValues::Arm64) => Architecture::Arm64,
                    _ => continue,
                };
                let (Some(id), created) = (found.image_id(), found.creation_date().unwrap_or_default()) else {
                    continue;
                };
                let key = (architecture.label(), serves.clone());
                let deprecated = found.deprecation_time().and_then(|time| time.parse::<Time>().ok());
                let rank = (deprecated.is_none_or(|deprecated| now < deprecated), created.into(), id.into());
                if newest.get(&key).is_none_or(|(best, _)| *best < rank) {
                    newest.insert(key, (rank, Image { id: id.into(), architecture, serves: serves.clone() }));
                }
            }
        }
        Ok(newest.into_values().map(|(_, image)| image).collect())
    }

    /// The terms, with each alias and SSM parameter replaced by the ids that it stands for.
    async fn look_up_parameters(
        &self,
        terms: &[SelectorTerm],
    ) -> Result<Vec<(SelectorTerm, Vec<Accelerator>)>, CloudError> {
        let mut plain = Vec::new();
        for term in terms {
            let parameters = match (&term.alias, &term.ssm_parameter) {
                (Some(alias), _) => {
                    let version = self.kubernetes_version.as_ref().and_then(|version| version.borrow().clone());
                    let version =
                        version.ok_or_else(|| CloudError::Retry("the cluster's version is not known yet".into()))?;
                    aliases::parameters(alias, &version).map_err(|why| CloudError::Rejected(why.into()))?
                }
                (None, Some(name)) => vec![(name.clone(), Vec::new())],
                (None, None) => {
                    plain.push((term.clone(), Vec::new()));
                    continue;
                }
            };
            let replies = futures::future::join_all(
                parameters.iter().map(|(name, _)| self.ssm.get_parameter().name(name).send()),
            )
            .await;
            let before = plain.len();
            for (reply, (_, serves)) in replies.into_iter().zip(&parameters) {
                // Not every variant is published for every version.
                if !reply.as_ref().is_err_and(|error| error.code() == Some("ParameterNotFound")) {
                    let id = reply.map_err(errors::of("GetParameter"))?.parameter.and_then(|parameter| parameter.value);
                    plain.push((SelectorTerm { id, ..SelectorTerm::default() }, serves.clone()));
                }
            }
            if let Some((name, _)) = parameters.first().filter(|_| plain.len() == before) {
                return Err(CloudError::Rejected(format!("SSM has no parameter {name}").into()));
            }
        }
        Ok(plain)
    }

    pub(crate) async fn select_security_groups(&self, class: &NodeClass) -> Result<Vec<String>, CloudError> {
        let mut ids = BTreeSet::new();
        for term in &class.security_group_terms {
            let call = self.ec2.describe_security_groups().set_filters(Some(filters(term, "group-id", "group-name")?));
            self.selector_reads.turn().await;
            let mut groups = call.into_paginator().items().send();
            while let Some(group) = groups.try_next().await.map_err(errors::of("DescribeSecurityGroups"))? {
                ids.extend(group.group_id);
            }
        }
        Ok(ids.into_iter().collect())
    }
}
