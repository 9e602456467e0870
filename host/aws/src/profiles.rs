//! The instance profile that carries a node class's role.

use std::time::Duration;

use aws_sdk_iam::error::ProvideErrorMetadata;
use aws_sdk_iam::types::{InstanceProfile, Tag};
use plimsoll_model::cloud::CloudError;
use plimsoll_model::names;
use sha2::{Digest, Sha256};

use crate::{Aws, errors};

const ABSENT: Option<&str> = Some("NoSuchEntity");
/// Until about then, EC2 refuses a launch with a new profile.
const PROPAGATION: Duration = Duration::from_secs(10);

impl Aws {
    /// IAM is global, so the region tells clusters of one name apart.
    fn profile_path(&self, cluster: &str, class: &str) -> String {
        format!("/plimsoll/{}/{cluster}/{class}/", self.region)
    }

    async fn profile(&self, name: &str) -> Result<Option<InstanceProfile>, CloudError> {
        match self.iam.get_instance_profile().instance_profile_name(name).send().await {
            Err(error) if error.code() == ABSENT => Ok(None),
            reply => Ok(reply.map_err(errors::of("GetInstanceProfile"))?.instance_profile),
        }
    }

    /// A new role gets a new profile, since running nodes still need the old one.
    pub(crate) async fn ensure_profile(
        &self,
        cluster: &str,
        class: &str,
        role: &str,
        known: Option<&str>,
    ) -> Result<String, CloudError> {
        let role = role.rsplit('/').next().unwrap_or(role);
        let has_role = |profile: &InstanceProfile| profile.roles().iter().any(|own| own.role_name() == role);
        if let Some(known) = known
            && self.profile(known).await?.is_some_and(|profile| has_role(&profile))
        {
            return Ok(known.into());
        }
        let path = self.profile_path(cluster, class);
        let name = format!("{cluster}_{}", hex::encode(&Sha256::digest(format!("{path}{role}"))[..10]));
        let existing = self.profile(&name).await?;
        if existing.is_none() {
            let owned = format!("kubernetes.io/cluster/{cluster}");
            let tags = [(owned.as_str(), "owned"), (names::CLUSTER_NAME_TAG, cluster), (names::NODE_CLASS, class)];
            let tags = tags.into_iter().filter_map(|(key, value)| Tag::builder().key(key).value(value).build().ok());
            let call = self
                .iam
                .create_instance_profile()
                .instance_profile_name(&name)
                .path(path)
                .set_tags(Some(tags.collect()));
            // IAM's reads lag its writes.
            if let Err(error) = call.send().await
                && error.code() != Some("EntityAlreadyExists")
            {
                return Err(errors::of("CreateInstanceProfile")(error));
            }
        }
        if !existing.is_some_and(|profile| has_role(&profile)) {
            let call = self.iam.add_role_to_instance_profile().instance_profile_name(&name).role_name(role);
            call.send().await.map_err(errors::of("AddRoleToInstanceProfile"))?;
            tokio::time::sleep(PROPAGATION).await;
        }
        Ok(name)
    }

    pub(crate) async fn delete_profiles(&self, cluster: &str, class: &str) -> Result<(), CloudError> {
        let path = self.profile_path(cluster, class);
        let listed =
            self.iam.list_instance_profiles().path_prefix(&path).into_paginator().items().send().try_collect().await;
        for profile in
            listed.map_err(errors::of("ListInstanceProfiles"))?.iter().filter(|profile| profile.path() == path)
        {
            let name = profile.instance_profile_name();
            for role in profile.roles() {
                let call = self
                    .iam
                    .remove_role_from_instance_profile()
                    .instance_profile_name(name)
                    .role_name(role.role_name());
                call.send().await.map_err(errors::of("RemoveRoleFromInstanceProfile"))?;
            }
            self.iam
                .delete_instance_profile()
                .instance_profile_name(name)
                .send()
                .await
                .map_err(errors::of("DeleteInstanceProfile"))?;
        }
        Ok(())
    }
}
