//! A real API server, through kube.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::AbortHandle;

use crate::api::{ApiError, Cluster, Patch, split_key};
use crate::{Change, Decoded, Kind};

const WRITE_TIMEOUT: Duration = Duration::from_secs(20);

pub struct LiveCluster {
    client: Client,
    changes: UnboundedSender<Change>,
    watches: Vec<AbortHandle>,
    config_maps: Mutex<BTreeMap<String, AbortHandle>>,
}

impl LiveCluster {
    /// Starts a watch on each of [`Kind::WATCHED`]. They end when this is dropped.
    pub fn watch(client: Client, changes: UnboundedSender<Change>) -> Self {
        let start = |&kind| tokio::spawn(follow(api(&client, kind, None), kind, None, changes.clone())).abort_handle();
        let watches = Kind::WATCHED.iter().map(start).collect();
        Self { client, changes, watches, config_maps: Mutex::default() }
    }

    fn locate<'a>(&self, kind: Kind, key: &'a str) -> (Api<DynamicObject>, &'a str) {
        let (namespace, name) = split_key(key);
        (api(&self.client, kind, namespace), name)
    }
}

impl Drop for LiveCluster {
    fn drop(&mut self) {
        let config_maps = self.config_maps.get_mut().unwrap_or_else(PoisonError::into_inner);
        self.watches.iter().chain(config_maps.values()).for_each(AbortHandle::abort);
    }
}

pub fn api(client: &Client, kind: Kind, namespace: Option<&str>) -> Api<DynamicObject> {
    any_api(client, kind.api_version(), kind.name(), kind.plural(), namespace)
}

/// Every object of a kind, a page at a time, each passed through `trim` as it comes.
pub async fn list(client: &Client, kind: Kind, trim: impl Fn(Value) -> Value) -> Result<Vec<Value>, ApiError> {
    let (api, mut params, mut objects) =
        (api(client, kind, None), kube::api::ListParams::default().limit(500), Vec::new());
    loop {
        let page = match bounded(api.list(&params)).await {
            Err(ApiError::NotFound) => return Ok(objects),
            page => page?,
        };
        objects.extend(page.items.into_iter().map(|object| trim(json!(object))));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}

/// Lists by name, which needs no more access than watching does.
pub async fn get(client: &Client, kind: Kind, key: &str) -> Result<Option<Value>, ApiError> {
    let (namespace, name) = split_key(key);
    let params = kube::api::ListParams::default().fields(&format!("metadata.name={name}"));
    Ok(bounded(api(client, kind, namespace).list(&params)).await?.items.pop().map(|object| json!(object)))
}

pub(crate) fn any_api(
    client: &Client,
    api_version: &str,
    kind: &str,
    plural: &str,
    namespace: Option<&str>,
) -> Api<DynamicObject> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural);
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    }
}

/// Watches a kind, or the one object of it that has the key `only`.
async fn follow(api: Api<DynamicObject>, kind: Kind, only: Option<String>, changes: UnboundedSender<Change>) {
    let mut config = watcher::Config::default();
    if let Some(key) = &only {
        config = config.fields(&format!("metadata.name={}", split_key(key).1));
    }
    let mut events = watcher(api, config).default_backoff().boxed();
    let (mut listed, mut last_error) = (HashSet::new(), None);
    let decode = |mut object: DynamicObject| {
        object.metadata.managed_fields = None;
        Decoded::from_json(kind, &json!(object).to_string())
    };
    while let Some(event) = events.next().await {
        let change = match event {
            Ok(watcher::Event::Init) => {
                listed.clear();
                continue;
            }
            Ok(watcher::Event::InitApply(object)) => {
                let object = decode(object);
                listed.insert(object.key());
                Change::Applied(Box::new(object))
            }
            Ok(watcher::Event::InitDone) => {
                last_error = None;
                Change::Listed { kind, only: only.clone(), keys: std::mem::take(&mut listed) }
            }
            Ok(watcher::Event::Apply(object)) => Change::Applied(Box::new(decode(object))),
            Ok(watcher::Event::Delete(object)) => Change::Deleted(kind, decode(object).key()),
            Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                if status.code == 404 && kind.is_optional() =>
            {
                Change::Listed { kind, only: None, keys: HashSet::new() }
            }
            Err(error) => {
                let error = error.to_string();
                if last_error.as_ref() != Some(&error) {
                    tracing::warn!(kind = kind.name(), %error, "can't watch; retrying");
                }
                last_error = Some(error);
                continue;
            }
        };
        if changes.send(change).is_err() {
            return;
        }
    }
}

pub(crate) async fn bounded<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    let timed_out = |_| ApiError::Failed(format!("the API server did not answer in {WRITE_TIMEOUT:?}"));
    tokio::time::timeout(WRITE_TIMEOUT, call).await.map_err(timed_out)?.map_err(|error| match error {
        kube::Error::Api(status) => match status.code {
            404 => ApiError::NotFound,
            409 => ApiError::Conflict,
            429 => ApiError::NotNow(status.message),
            _ => ApiError::Failed(status.message),
        },
        other => ApiError::Failed(other.to_string()),
    })
}

pub(crate) async fn post(api: Api<DynamicObject>, object: Value) -> Result<String, ApiError> {
    let object = serde_json::from_value(object).map_err(|error| ApiError::Failed(error.to_string()))?;
    Ok(json!(bounded(api.create(&PostParams::default(), &object)).await?).to_string())
}

#[async_trait]
impl Cluster for LiveCluster {
    async fn create(&self, kind: Kind, object: Value) -> Result<String, ApiError> {
        post(api(&self.client, kind, object["metadata"]["namespace"].as_str()), object).await
    }

    async fn patch(&self, kind: Kind, key: &str, patch: Patch) -> Result<String, ApiError> {
        let ((api, name), params) = (self.locate(kind, key), PatchParams::default());
        let object = match patch {
            Patch::Merge(patch) => bounded(api.patch(name, &params, &kube::api::Patch::Merge(patch))).await?,
            Patch::Status(patch) => bounded(api.patch_status(name, &params, &kube::api::Patch::Merge(patch))).await?,
            Patch::Json(operations) => {
                let operations =
                    serde_json::from_value(operations).map_err(|error| ApiError::Failed(error.to_string()))?;
                bounded(api.patch(name, &params, &kube::api::Patch::<()>::Json(operations))).await?
            }
        };
        Ok(json!(object).to_string())
    }

    async fn delete(&self, kind: Kind, key: &str) -> Result<(), ApiError> {
        let (api, name) = self.locate(kind, key);
        bounded(api.delete(name, &DeleteParams::default())).await.map(drop)
    }

    async fn evict(&self, pod: &str, uid: &str) -> Result<(), ApiError> {
        let (api, name) = self.locate(Kind::Pod, pod);
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        bounded(api.create_subresource::<_, Value>("eviction", name, &PostParams::default(), &eviction)).await.map(drop)
    }

    async fn pods_on(&self, node: &str) -> Result<Vec<Decoded>, ApiError> {
        let params = kube::api::ListParams::default().fields(&format!("spec.nodeName={node}"));
        let pods = bounded(api(&self.client, Kind::Pod, None).list(&params)).await?;
        Ok(pods.items.iter().map(|pod| Decoded::from_json(Kind::Pod, &json!(pod).to_string())).collect())
    }

    async fn publish(&self, event: Value) -> Result<(), ApiError> {
        post(any_api(&self.client, "v1", "Event", "events", event["metadata"]["namespace"].as_str()), event)
            .await
            .map(drop)
    }

    fn follow_config_maps(&self, keys: &[String]) {
        let mut followed = self.config_maps.lock().unwrap_or_else(PoisonError::into_inner);
        for (key, watch) in followed.extract_if(.., |key, _| !keys.contains(key)) {
            watch.abort();
            let _ = self.changes.send(Change::Unfollowed(key));
        }
        for key in keys {
            followed.entry(key.clone()).or_insert_with(|| {
                let api = self.locate(Kind::ConfigMap, key).0;
                tokio::spawn(follow(api, Kind::ConfigMap, Some(key.clone()), self.changes.clone())).abort_handle()
            });
        }
    }
}
