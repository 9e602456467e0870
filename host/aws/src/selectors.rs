//! The images and security groups that a node class selects.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use aws_sdk_ec2::types::{ArchitectureValues, Filter, ImageState};
use aws_sdk_ssm::error::ProvideErrorMetadata;
use plimsoll_model::cloud::CloudError;
use plimsoll_model::{Accelerator, Architecture, Image, NodeClass, SelectorTerm, Time};

use crate::{Aws, MAX_FILTER_VALUES, aliases, errors, filter};

/// Of each architecture and variant. A policy is offered no more.
const MAX_IMAGES: usize = 20;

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
    pub(crate) async fn select_images(&self, class: &NodeClass, in_use: &[String]) -> Result<Vec<Image>, CloudError> {
        let mut kinds: BTreeMap<(&str, Vec<Accelerator>), Vec<Image>> = BTreeMap::new();
        for (term, serves) in self.look_up_parameters(&class.image_terms).await? {
            // Anyone can publish an image under any name.
            let owners = match (term.owner.as_str(), &term.name) {
                ("", None) => None,
                ("", Some(_)) => Some(vec!["self".into(), "amazon".into()]),
                (owner, _) => Some(vec![owner.into()]),
            };
            for image in self.find_images(filters(&term, "image-id", "name")?, owners).await? {
                let key = (image.architecture.label(), serves.clone());
                kinds.entry(key).or_default().push(Image { serves: serves.clone(), ..image });
            }
        }
        let mut images = Vec::new();
        for mut kind in kinds.into_values() {
            kind.sort_by_cached_key(|image| (image.is_deprecated, Reverse((image.created, image.id.clone()))));
            kind.dedup();
            let kept =
                kind.into_iter().enumerate().filter(|(rank, image)| *rank < MAX_IMAGES || in_use.contains(&image.id));
            images.extend(kept.map(|(_, image)| image));
        }
        let others: Vec<&String> = in_use.iter().filter(|id| images.iter().all(|image| image.id != **id)).collect();
        for ids in others.chunks(MAX_FILTER_VALUES) {
            let found = self.find_images(vec![filter("image-id", ids.iter().copied())], None).await?;
            images.extend(found.into_iter().map(|image| Image { is_superseded: true, ..image }));
        }
        Ok(images)
    }

    async fn find_images(&self, filters: Vec<Filter>, owners: Option<Vec<String>>) -> Result<Vec<Image>, CloudError> {
        let call = self.ec2.describe_images().set_filters(Some(filters)).set_owners(owners);
        self.selector_reads.turn().await;
        let call = call.filters(filter("state", ["available"])).include_deprecated(true);
        let found = call.into_paginator().items().send().try_collect().await.map_err(errors::of("DescribeImages"))?;
        let (now, time) = (Time::from(SystemTime::now()), |text: Option<&str>| text?.parse::<Time>().ok());
        let read = |image: &aws_sdk_ec2::types::Image| {
            Some(Image {
                id: image.image_id()?.into(),
                name: image.name().unwrap_or_default().into(),
                created: time(image.creation_date()),
                is_deprecated: time(image.deprecation_time()).is_some_and(|deprecated| now >= deprecated),
                architecture: match image.architecture()? {
                    ArchitectureValues::X8664 => Architecture::Amd64,
                    ArchitectureValues::Arm64 => Architecture::Arm64,
                    _ => return None,
                },
                ..Image::default()
            })
        };
        // One that is still being made, or that failed, would drift every node and launch none.
        Ok(found.iter().filter(|image| image.state() == Some(&ImageState::Available)).filter_map(read).collect())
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
