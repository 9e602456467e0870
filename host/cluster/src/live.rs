//! A real API server, through kube.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, PatchParams, PostParams, Preconditions,
};
use kube::core::DynamicResourceScope;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use rustc_hash::FxHashSet;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::AbortHandle;

use crate::api::{ApiError, Cluster, Patch, Request, split_key};
use crate::raw::Raw;
use crate::write::Target;
use crate::{Change, Decoded, Kind};

const WRITE_TIMEOUT: Duration = Duration::from_secs(20);
/// Objects in a page of a list. Each page is held several times over while it is read.
const PAGE: u32 = 200;
const RECENT_SHAPES: usize = 256;

/// What an object of any kind can be read as.
pub trait AnyObject:
    Resource<DynamicType = ApiResource, Scope = DynamicResourceScope> + Clone + DeserializeOwned + std::fmt::Debug
{
}

impl AnyObject for DynamicObject {}
impl AnyObject for Raw {}

pub struct LiveCluster {
    client: Client,
    changes: UnboundedSender<Change>,
    watches: Vec<AbortHandle>,
    config_maps: Mutex<BTreeMap<String, AbortHandle>>,
}

impl LiveCluster {
    /// Starts a watch on each of the kinds. They end when this is dropped.
    pub fn watch(client: Client, kinds: impl Iterator<Item = Kind>, changes: UnboundedSender<Change>) -> Self {
        let start = |kind| tokio::spawn(follow(api(&client, kind, None), kind, None, changes.clone())).abort_handle();
        let watches = kinds.map(start).collect();
        Self { client, changes, watches, config_maps: Mutex::default() }
    }

    fn locate<'a>(&self, kind: Kind, key: &'a str) -> (Api<Raw>, &'a str) {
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

pub fn api<K: AnyObject>(client: &Client, kind: Kind, namespace: Option<&str>) -> Api<K> {
    any_api(client, kind.api_version(), kind.name(), kind.plural(), namespace)
}

/// Reads a page at a time, and passes each object through `read` as it comes.
async fn select<K: AnyObject, T>(
    api: Api<K>,
    fields: Option<String>,
    read: impl Fn(K) -> T,
) -> Result<Vec<T>, ApiError> {
    let (mut params, mut objects) =
        (ListParams { field_selector: fields, ..ListParams::default() }.limit(PAGE), Vec::new());
    loop {
        let page = bounded(api.list(&params)).await?;
        objects.extend(page.items.into_iter().map(&read));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}

/// Listing by name needs no more access than watching does.
fn named(name: &str) -> String {
    format!("metadata.name={name}")
}

/// Every object of a kind, each passed through `trim`.
pub async fn list(client: &Client, kind: Kind, trim: impl Fn(Value) -> Value) -> Result<Vec<Value>, ApiError> {
    match select(api(client, kind, None), None, |object: DynamicObject| trim(json!(object))).await {
        Err(ApiError::NotFound) => Ok(Vec::new()),
        listed => listed,
    }
}

pub async fn get(client: &Client, kind: Kind, key: &str) -> Result<Option<Value>, ApiError> {
    let (namespace, name) = split_key(key);
    Ok(select(api(client, kind, namespace), Some(named(name)), |object: DynamicObject| json!(object)).await?.pop())
}

pub(crate) fn any_api<K: AnyObject>(
    client: &Client,
    api_version: &str,
    kind: &str,
    plural: &str,
    namespace: Option<&str>,
) -> Api<K> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural);
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    }
}

/// Watches a kind, or the one object of it that has the key `only`.
async fn follow(api: Api<Raw>, kind: Kind, only: Option<String>, changes: UnboundedSender<Change>) {
    let mut config = watcher::Config::default().page_size(PAGE);
    if let Some(key) = &only {
        config = config.fields(&named(split_key(key).1));
    }
    let mut events = watcher(api, config).default_backoff().boxed();
    let (mut listed, mut last_error) = (HashSet::new(), None);
    // Changes queue up while the controller is busy, so equal pods share their shape on the way too.
    let mut recent = FxHashSet::default();
    let mut decode = |object: Raw| {
        let mut object = object.decode(kind);
        if recent.len() > RECENT_SHAPES {
            recent.clear();
        }
        if let Some(shape) = object.shape_mut() {
            *shape = recent.take(shape).unwrap_or_else(|| shape.clone());
            recent.insert(shape.clone());
        }
        object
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
                let (is_final, error) = (is_refusal(&error), error.to_string());
                if last_error.as_ref() != Some(&error) {
                    tracing::warn!(kind = kind.name(), %error, "can't watch; retrying");
                }
                last_error = Some(error.clone());
                let Some(key) = only.clone().filter(|_| is_final) else { continue };
                Change::Unwatchable { key, why: error }
            }
        };
        if changes.send(change).is_err() {
            return;
        }
    }
}

/// Whether only a change to the request, or to our rights, would help.
fn is_refusal(error: &watcher::Error) -> bool {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status)) => matches!(status.code, 400 | 403 | 404 | 422),
        watcher::Error::InitialListFailed(kube::Error::BuildRequest(_)) => true,
        _ => false,
    }
}

pub(crate) async fn bounded<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    let timed_out = |_| ApiError::Failed(format!("the API server did not answer in {WRITE_TIMEOUT:?}"));
    tokio::time::timeout(WRITE_TIMEOUT, call).await.map_err(timed_out)?.map_err(|error| match error {
        kube::Error::Api(status) => match status.code {
            404 => ApiError::NotFound,
            409 => ApiError::Conflict,
            429 => ApiError::NotNow(status.message),
            400 | 401 | 403 | 405 | 413 | 415 | 422 => ApiError::Rejected(status.message),
            _ => ApiError::Failed(status.message),
        },
        other => ApiError::Failed(other.to_string()),
    })
}

pub(crate) async fn post(api: Api<DynamicObject>, object: Value) -> Result<String, ApiError> {
    let object = serde_json::from_value(object).map_err(|error| ApiError::Rejected(error.to_string()))?;
    Ok(json!(bounded(api.create(&PostParams::default(), &object)).await?).to_string())
}

impl LiveCluster {
    async fn patch(&self, kind: Kind, key: &str, patch: Patch) -> Result<Raw, ApiError> {
        let ((api, name), params) = (self.locate(kind, key), PatchParams::default());
        match patch {
            Patch::Merge(patch) => bounded(api.patch(name, &params, &kube::api::Patch::Merge(patch))).await,
            Patch::Status(patch) => bounded(api.patch_status(name, &params, &kube::api::Patch::Merge(patch))).await,
            Patch::Json(operations) => {
                let operations =
                    serde_json::from_value(operations).map_err(|error| ApiError::Rejected(error.to_string()))?;
                bounded(api.patch(name, &params, &kube::api::Patch::<()>::Json(operations))).await
            }
        }
    }

    /// Returns the object if the API server does, as for one that finalizers hold.
    async fn delete(&self, target: Target, version: Option<String>) -> Result<Option<Decoded>, ApiError> {
        let (namespace, name) = split_key(&target.key);
        let preconditions = Some(Preconditions { resource_version: version, uid: Some(target.uid) });
        let params = DeleteParams { preconditions, ..DeleteParams::default() };
        let reply = bounded(api::<DynamicObject>(&self.client, target.kind, namespace).delete(name, &params)).await?;
        Ok(reply.left().map(|object| Decoded::from_json(target.kind, &json!(object).to_string())))
    }

    async fn evict(&self, pod: Target) -> Result<Value, ApiError> {
        let (api, name) = self.locate(Kind::Pod, &pod.key);
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        bounded(api.create_subresource("eviction", name, &PostParams::default(), &eviction)).await
    }
}

#[async_trait]
impl Cluster for LiveCluster {
    async fn send(&self, request: Request) -> Result<Option<Decoded>, ApiError> {
        match request {
            Request::Create(kind, object) => {
                let made = post(api(&self.client, kind, object["metadata"]["namespace"].as_str()), object).await?;
                Ok(Some(Decoded::from_json(kind, &made)))
            }
            Request::Patch(kind, key, patch) => Ok(Some(self.patch(kind, &key, patch).await?.decode(kind))),
            Request::Delete { target, version } => self.delete(target, version).await,
            Request::Evict(pod) => self.evict(pod).await.map(|_| None),
            Request::Publish(event) => {
                let events = any_api(&self.client, "v1", "Event", "events", event["metadata"]["namespace"].as_str());
                post(events, event).await.map(|_| None)
            }
        }
    }

    async fn pods_on(&self, node: &str) -> Result<Vec<Decoded>, ApiError> {
        let fields = Some(format!("spec.nodeName={node}"));
        select(api(&self.client, Kind::Pod, None), fields, |pod: Raw| pod.decode(Kind::Pod)).await
    }

    async fn claims(&self, only: Option<&str>) -> Result<Vec<Decoded>, ApiError> {
        select(api(&self.client, Kind::NodeClaim, None), only.map(named), |claim: Raw| claim.decode(Kind::NodeClaim))
            .await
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
