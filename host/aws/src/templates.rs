//! Launch templates: shared by content, and deleted when they have gone unused.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use aws_sdk_ec2::error::ProvideErrorMetadata;
use aws_sdk_ec2::operation::create_launch_template::builders::CreateLaunchTemplateFluentBuilder;
use aws_sdk_ec2::types::{self as sdk, ResourceType};
use plimsoll_model::cloud::{CloudError, LaunchTemplate};
use plimsoll_model::{Time, names};
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use crate::pace::Pace;
use crate::template_data::data;
use crate::{Aws, errors, filter, labels, tag_specification, time};

const PREFIX: &str = "plimsoll.sh/";
/// In one collection, which keeps them under EC2's rate limit.
const MAX_DELETIONS: usize = 40;

pub fn is_lost(code: &str) -> bool {
    code.starts_with("InvalidLaunchTemplate") && code.contains("NotFound")
}

fn name(cluster: &str, template: &LaunchTemplate) -> String {
    format!("{PREFIX}{}", hex::encode(&Sha256::digest(format!("{cluster} {template:?}"))[..16]))
}

pub struct Templates {
    known: Mutex<BTreeMap<String, Known>>,
    creations: Pace,
}

#[derive(Default)]
pub(crate) struct Known {
    /// Launches that need the same template at the same time wait for one call.
    created: Arc<OnceCell<()>>,
    last_used: Time,
}

impl Default for Templates {
    fn default() -> Self {
        Self { known: Mutex::default(), creations: Pace::for_writes() }
    }
}

impl Aws {
    pub(crate) fn known_templates(&self) -> MutexGuard<'_, BTreeMap<String, Known>> {
        self.templates.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn ensure_template(&self, cluster: &str, template: &LaunchTemplate) -> Result<String, CloudError> {
        let name = name(cluster, template);
        let created = {
            let mut templates = self.known_templates();
            let known = templates.entry(name.clone()).or_default();
            known.last_used = SystemTime::now().into();
            known.created.clone()
        };
        created.get_or_try_init(|| self.create_template(cluster, template)).await?;
        Ok(name)
    }

    pub(crate) fn template_call(&self, cluster: &str, template: &LaunchTemplate) -> CreateLaunchTemplateFluentBuilder {
        let call = self.ec2.create_launch_template().launch_template_name(name(cluster, template));
        call.launch_template_data(data(template))
            .tag_specifications(tag_specification(ResourceType::LaunchTemplate, &template.tags))
    }

    async fn create_template(&self, cluster: &str, template: &LaunchTemplate) -> Result<(), CloudError> {
        self.templates.creations.turn().await;
        match self.template_call(cluster, template).send().await {
            Err(error) if error.code() != Some("InvalidLaunchTemplateName.AlreadyExistsException") => {
                Err(errors::of("CreateLaunchTemplate")(error))
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn delete_unused_templates(
        &self,
        cluster: &str,
        unused_for: Duration,
    ) -> Result<usize, CloudError> {
        let call =
            self.ec2.describe_launch_templates().filters(filter(format!("tag:{}", names::CLUSTER_NAME_TAG), [cluster]));
        let listed =
            call.into_paginator().items().send().try_collect().await.map_err(errors::of("DescribeLaunchTemplates"))?;
        let now = Time::from(SystemTime::now());
        let is_unused = |template: &sdk::LaunchTemplate, name: &str| {
            let created = template.create_time().map_or(now, time);
            let ours = name.starts_with(PREFIX)
                && labels(template.tags()).get(names::CLUSTER_NAME_TAG).is_some_and(|own| own == cluster);
            ours && now >= self.known_templates().get(name).map_or(created, |known| known.last_used) + unused_for
        };
        let unused = listed
            .iter()
            .filter_map(|template| template.launch_template_name().filter(|name| is_unused(template, name)));
        let unused: Vec<&str> = unused.take(MAX_DELETIONS).collect();
        for &name in &unused {
            self.known_templates().remove(name);
            if let Err(error) = self.ec2.delete_launch_template().launch_template_name(name).send().await
                && !error.code().is_some_and(is_lost)
            {
                return Err(errors::of("DeleteLaunchTemplate")(error));
            }
        }
        Ok(unused.len())
    }
}
